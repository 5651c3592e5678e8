"""However the engine splits a row's tokens into parts, the text and the result are the same."""

import random
from itertools import pairwise
from types import SimpleNamespace

import pytest

import kvfork
from kvfork._generation.sample import Sample
from kvfork._prefix.prompts import Prompt
from kvfork._text.incremental import Detokenizer, StopScanner

WORDS = [" the", " mill", "a", "ab", "aab", ",", "\n", " ", "é", "日本", "🙂", "\ufffd"]


def draw_tokens(draw, model):
    """Whole words, words that have lost a byte, stray tokens, and long runs that spell nothing."""
    tokens = []
    for _ in range(draw.randrange(12)):
        ids = model.tokenize(draw.choice(WORDS), bos=False)
        match draw.randrange(10):
            case 0 | 1:
                del ids[draw.randrange(len(ids))]
            case 2:
                ids = [draw.randrange(model.vocab_size)]
            case 3:
                parts = model.tokenize("é日🙂\ufffd", bos=False)[-10:]
                ids = draw.choices(draw.sample(parts, 3), k=draw.randrange(80))
        tokens += ids
    return tokens[: draw.randrange(len(tokens) * 2 + 1)]  # A limit may fall anywhere.


def draw_stops(draw, text):
    """Parts of the text, some with an end that keeps them from matching."""
    starts = [draw.randrange(len(text)) for _ in range(draw.randrange(4) if text else 0)]
    return tuple(text[i : i + draw.randint(1, 6)] + draw.choice(["", "~"]) for i in starts)


def deltas_of(model, tokens, cuts, stops, at_start):
    detokenizer = Detokenizer(model._engine.tokenizer, at_start=at_start)
    sample = Sample(0, 0, Prompt([0]), detokenizer, StopScanner(stops), frozenset(), None)
    edges = [0, *cuts, len(tokens)]
    for number, (start, end) in enumerate(pairwise(edges)):
        part = SimpleNamespace(
            tokens=tokens[start:end],
            logprobs=[-float(i) for i in range(start, end)],
            top_logprobs=[],
            cached_tokens=0,
            finish_reason="length" if number == len(cuts) else None,
        )
        yield (delta := sample.add(part))
        if delta.result:
            return


@pytest.mark.parametrize("name", ["gpt2_folder", "sentencepiece_folder"])
def test_any_split_of_any_tokens_streams_the_whole_result(request, name):
    draw, reasons = random.Random(name), set()
    with kvfork.load(request.getfixturevalue(name), threads=1) as model:
        for _ in range(400):
            tokens, at_start = draw_tokens(draw, model), draw.random() < 0.5
            [unstopped] = deltas_of(model, tokens, [], (), at_start)
            if name == "gpt2_folder":  # SentencePiece blanks a whole run for one bad byte in it.
                assert unstopped.text == model.detokenize(tokens)

            stops = draw_stops(draw, unstopped.text)
            [whole] = deltas_of(model, tokens, [], stops, at_start)
            result, text = whole.result, unstopped.text
            reasons.add(result.finish_reason)
            if any(stop in text for stop in stops):
                assert result.finish_reason == "stop"
                assert text.startswith(tuple(result.text + stop for stop in stops))
                assert not any(stop in result.text for stop in stops)
            else:
                assert result == unstopped.result

            some = sorted(draw.choices(range(len(tokens) + 1), k=draw.randrange(8)))
            for cuts in (some, range(1, len(tokens))):
                deltas = list(deltas_of(model, tokens, cuts, stops, at_start))
                assert deltas[-1].result == result
                assert "".join(delta.text for delta in deltas) == result.text
                assert [token for d in deltas for token in d.token_ids] == result.token_ids
                assert [value for d in deltas for value in d.logprobs] == result.logprobs
    assert reasons == {"stop", "length"}


def test_bytes_that_never_make_a_character_are_not_held_back_for_ever(gpt2):
    deltas = list(deltas_of(gpt2, [0x80] * 1000, range(1, 1000), (), False))
    assert len("".join(delta.text for delta in deltas[:500])) > 450
    assert deltas[-1].result.text == "\ufffd" * 1000
