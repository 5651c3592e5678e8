"""The caller's own words and regions, against minicons."""

import pytest
import small_models
import torch
from minicons import scorer
from reference import Twins, assert_close
from transformers import AutoTokenizer

REGIONS = ["The keys", "to the old greenhouse", "are", "on the table."]


@pytest.fixture(params=["gpt2", "smollm2", "qwen3.5"])
def pair(request, twins, tmp_path):
    if request.param != "qwen3.5":
        return twins(request.param)
    tokenizer = twins("smollm2").tokenizer
    small_models.build("qwen3.5", vocab_size=len(tokenizer)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return Twins.load(tmp_path)


def scorer_of(pair):
    tokenizer = AutoTokenizer.from_pretrained(pair.source, pad_token="<|endoftext|>")
    return scorer.IncrementalLMScorer(pair.theirs, "cpu", tokenizer=tokenizer)


def test_a_region_is_as_surprising_as_its_conditional_score(pair):
    theirs = scorer_of(pair)
    before = [" ".join(REGIONS[:i]) for i in range(1, len(REGIONS))]
    expected = theirs.conditional_score(before, REGIONS[1:], reduction=lambda x: -x.sum().item())
    records = pair.ours.surprisal(words=[REGIONS], bos=False)
    assert [record["word"] for record in records] == REGIONS
    bits = torch.tensor(expected) / torch.tensor(2.0).log()
    assert_close([record["surprisal"] for record in records[1:]], bits)


def test_tokens_and_ranks_are_those_of_token_score(pair):
    theirs = scorer_of(pair)
    (expected,) = theirs.token_score([text := " ".join(REGIONS)], rank=True)
    records = pair.ours.score(text, bos=False, ranks=True).records()[1:]
    assert_close([x["logprob"] for x in records], torch.tensor([x[1] for x in expected[1:]]))
    # In a random model, thousands of tokens lie within rounding of a rare one.
    ranks = pytest.approx([x[2] for x in expected[1:]], rel=1e-3)
    assert [record["rank"] for record in records] == ranks
