"""Word surprisals, against a direct computation from transformers' logits."""

import math

import pytest
import torch
from reference import assert_close, logits

GARDEN_PATH = "While Ana read the map blew away, didn't it?"


def direct(pair, context, words):
    """[words, 3]: surprisal, corrected and entropy. Each word comes with the space before it."""
    tokenizer = pair.tokenizer
    vocabulary = tokenizer.batch_decode([[i] for i in range(len(tokenizer))])
    spaced = torch.tensor([token[0].isspace() for token in vocabulary])
    boundary = spaced.clone()
    boundary[tokenizer.eos_token_id] = True

    ids = tokenizer(f"<|endoftext|>{context}").input_ids
    pieces = [tokenizer(word).input_ids for word in words]
    first, ids = len(ids) - 1, ids + [token for piece in pieces for token in piece]
    assert ids[1:] == tokenizer(context + "".join(words)).input_ids
    p = logits(pair.theirs, ids, len(ids)).double().softmax(-1)

    figures = []
    for word, piece in zip(words, pieces, strict=True):
        end = first + len(piece)
        plain = p[range(first, end), piece].prod()
        starts = p[first, boundary if word[0].isspace() else ~spaced].sum()
        corrected = plain * p[end, boundary].sum() / starts
        entropy = torch.special.entr(p[first]).sum() / math.log(2)
        figures.append([-plain.log2(), -corrected.log2(), entropy])
        first = end
    return torch.tensor(figures)


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
@pytest.mark.parametrize(
    ("context", "words"),
    [
        ("", ["While", *(f" {word}" for word in GARDEN_PATH.split()[1:])]),
        ("Night fell.", [" Owls", " hunt.", "\nNaïve", " mice", " don't"]),
    ],
)
def test_surprisal_correction_and_entropy_match(twins, name, context, words):
    pair = twins(name)
    records = pair.ours.surprisal("".join(words), context=context)
    assert [record["word"] for record in records] == [word.strip() for word in words]
    ours = [[record[name] for name in ("surprisal", "corrected", "entropy")] for record in records]
    expected = direct(pair, context, words)
    assert (expected[:, 0] - expected[:, 1]).abs().max() > 0.1
    assert_close(ours, expected)


def test_gpt2s_first_token_is_nan_without_bos_and_a_value_with_it(twins):
    pair = twins("gpt2")
    for text in ("Owls hunt.", "Owl"):
        assert math.isnan(pair.ours.score(text, bos=False).logprobs[0])
        assert math.isnan(pair.ours.surprisal(text, bos=False)[0]["surprisal"])
        after_bos = logits(pair.theirs, [pair.tokenizer.bos_token_id], 1)[0].log_softmax(-1)
        first = pair.tokenizer(text).input_ids[0]
        assert_close(pair.ours.score(text).logprobs[0], after_bos[first])
