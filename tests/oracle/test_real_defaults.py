"""With no option given, real models give the answer that a reader would expect."""

import math

import pytest
import torch


def their_logprobs(pair, ids):
    logprobs = pair.theirs(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
    return logprobs[range(len(ids) - 1), ids[1:]].tolist()


def test_a_sentence_is_scored_whole_after_the_token_that_parts_documents(twins):
    pair = twins("smollm2")
    texts = ["They is here.", "He is here."]
    wrong, right = scores = pair.ours.score(texts)
    assert right.logprob > wrong.logprob
    for text, score in zip(texts, scores, strict=True):
        expected = their_logprobs(pair, pair.tokenizer(f"<|endoftext|>{text}").input_ids)
        assert score.logprobs == pytest.approx(expected, abs=1e-3)
    keys = pair.ours.surprisal("The keys to the greenhouse")[1]
    assert keys["surprisal"] == pytest.approx(12.6, abs=0.1)


def test_a_word_is_parted_from_its_context(twins):
    pair = twins("gpt2")
    [door] = pair.ours.surprisal("door", context="She opened the")
    expected = their_logprobs(pair, pair.tokenizer("<|endoftext|>She opened the door").input_ids)
    assert -door["surprisal"] * math.log(2) == pytest.approx(expected[-1], abs=1e-3)


def test_a_chinese_sentence_has_a_row_for_each_character(twins):
    records = twins("gpt2").ours.surprisal("老船夫每天早上过河。")
    assert [record["word"] for record in records] == [*"老船夫每天早上过", "河。"]


def test_a_longer_option_can_beat_one_that_starts_it(twins):
    model, instructions = twins("smollm2").ours, 'If the text does not say, answer "No idea".'
    with model.read("Ada pays.", instructions=instructions) as document:
        assert document.ask("Who sings?", max_new_tokens=8).text == "No idea."
        assert document.choose("Who sings?", ["No", "No idea"]).best == "No idea"
    for name in ("Ada", "Ann", "Anna"):
        with model.read(f"{name} pays.") as document:
            assert document.choose("Who pays?", ["Ada", "Ann", "Anna"]).best == name
    for amount in ("10", "100"):
        with model.read(f"Ada pays {amount} crowns.") as document:
            assert document.choose("How many crowns?", ["10", "100"]).best == amount
