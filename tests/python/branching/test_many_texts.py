"""`branch` on a list of texts."""

import asyncio

import pytest
import tiny_models

import kvfork

TEXTS = [tiny_models.prose(2 + seed % 5, seed) for seed in range(40)]


def figures(branches):
    return branches.records(), branches.hidden.tobytes(), branches.text_token_ids


@pytest.mark.parametrize("entries", [2, [{0: [" tea", 5]}, 1, [[7], [8, 9]], 0] * 10])
def test_each_text_gives_what_it_gives_alone(model, entries):
    own = entries if isinstance(entries, list) else [entries] * len(TEXTS)
    alone = [figures(model.branch(*row)) for row in zip(TEXTS, own, strict=True)]
    model.clear_cache()
    assert list(map(figures, model.branch(TEXTS, entries))) == alone
    assert list(map(figures, asyncio.run(model.aio.branch(TEXTS, entries)))) == alone


def test_a_bad_row_is_named_before_anything_runs(model):
    with pytest.raises(kvfork.InputError, match="Row 1: position 99"):
        model.branch(TEXTS[:2], [1, {99: [5]}])
    with pytest.raises(kvfork.InputError, match="candidates has 1 values, but the call has 2 rows"):
        model.branch(TEXTS[:2], [1])
    with pytest.raises(kvfork.InputError, match="a list with an entry for each text"):
        model.branch(TEXTS[:2], {0: [5]})
    assert model.stats().computed_tokens == 0


def test_allow_takes_the_spellings_of_tokens(model):
    (token,) = model.score(" the").token_ids
    assert figures(model.branch("Owls", 2, allow=[" the", 5])) == figures(
        model.branch("Owls", 2, allow=[token, 5])
    )
    with pytest.raises(kvfork.InputError, match="allow has ' zqzq', which is 5 tokens"):
        model.branch("Owls", 2, allow=[" zqzq"])
