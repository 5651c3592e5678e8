"""Seeded inputs."""

import random

from small_models import VOCAB

_PEOPLE = ["The miller", "A ferryman", "Her aunt", "The new doctor", "Nobody", "An old sailor"]
_DEEDS = ["repaired", "painted", "sold", "asked about", "walked past", "wrote to the mayor about"]
_THINGS = ["the green boat", "a stone bridge", "the school roof", "two carts", "the harbour lamp"]
_TIMES = ["before dawn", "in the spring", "while it snowed", "on market day", "after the flood"]
_YEARS = [f"in {year}" for year in range(1700, 1900)]


def prose(sentences, seed=0):
    """English of about 16 tokens a sentence."""
    pick = random.Random(seed).choice
    parts = (_PEOPLE, _DEEDS, _THINGS, _TIMES, _YEARS)
    return " ".join(" ".join(map(pick, parts)) + "." for _ in range(sentences))


def prose_ids(tokenizer, length, seed=0):
    ids = tokenizer(prose(length // 8 + 1, seed), verbose=False).input_ids[:length]
    assert len(ids) == length
    return ids


def random_ids(length, seed=0):
    """Ids for the small models."""
    return random.Random(seed).choices(range(VOCAB), k=length)
