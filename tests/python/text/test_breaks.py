"""Passages and sentences lose no text, and end where a reader would end them."""

import random

import pytest
import tiny_models
from support import AWKWARD

from kvfork._text.breaks import passages, sentences


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Ash met J. R. Hill at 5 p.m. on Friday.", 'He said "No."', "Was it 3.5 km?", "Yes!"],
        ["The tenant pays for the heating and for all of the\nWater Board's charges.", "Bo signs."],
        ["4. Fees\n", "4.1 The fee is $40.", "It is due monthly."],
        ["What the tenant must bring on the first day of the lease:\n", "- a key\n", "- a pen"],
        ["Item | Price\n", "tea | 4\n", "gravel | 9"],
        ["A heading\n\n", "and its text"],
        ["每月租金为四十元。", "租客支付暖气费！"],
    ],
)
def test_sentences(expected):
    text = "".join(each if each.endswith("\n") else f"{each} " for each in expected)
    assert [text[start:end] for start, end in sentences(text)] == [x.strip() for x in expected]


def test_a_passage_ends_at_the_best_break_in_reach():
    def cut(text):
        return [text[start:end] for start, end in passages(text, 24)]

    assert cut("One. Two.\n\nThree. Four five six") == ["One. Two.", "Three. Four five six"]
    assert cut("One two. Three four five six") == ["One two.", "Three four five six"]
    assert cut("one two three four five six") == ["one two three four five", "six"]
    assert cut("x" * 30) == ["x" * 24, "x" * 6]


@pytest.mark.parametrize("seed", range(20))
def test_nothing_but_whitespace_is_lost(seed):
    dice = random.Random(seed)
    text = "".join(dice.choices([*AWKWARD, tiny_models.prose(30, seed), "x" * 800], k=60))
    for spans, most in ((list(passages(text, 200)), 200), (list(sentences(text)), 700)):
        assert all(0 < end - start <= most for start, end in spans)
        assert "".join("".join(text[a:b] for a, b in spans).split()) == "".join(text.split())
