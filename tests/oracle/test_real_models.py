"""Trained weights, which have the outliers that random ones lack."""

import pytest
import torch
from reference import (
    TOLERANCE,
    assert_close,
    assert_greedy_matches,
    greedy,
    logits,
    logprobs_along,
    their_generate,
)
from texts import prose, prose_ids
from transformers import AutoModelForCausalLM

import kvfork

PROMPTS = ["The old ferry", "Snow is cold, and", "def area(radius):\n    ", "Ça coûte 1234 €. 東京"]


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "granite"])
def test_strings_continue_as_in_transformers(twins, name):
    pair = twins(name)
    for prompt, result in zip(PROMPTS, greedy(pair.ours, PROMPTS, new_tokens=24), strict=True):
        assert_greedy_matches(result, pair.theirs, pair.tokenizer(prompt).input_ids)
        assert result.text == pair.tokenizer.decode(result.token_ids)


def test_pythia_continues_strings_as_transformers_does(twins):
    pair = twins("pythia")
    results = pair.ours.generate(PROMPTS, max_new_tokens=24)
    for prompt, result in zip(PROMPTS, results, strict=True):
        ids = pair.tokenizer(prompt).input_ids
        assert pair.ours.tokenize(prompt) == ids
        assert result.token_ids == their_generate(pair.theirs, ids, max_new_tokens=24)


def test_pythia_is_about_as_near_to_float64_as_transformers_own_float32(twins):
    """Its logits are near 800, so any float32 pass is a few thousandths from any other."""
    pair = twins("pythia")
    ids = prose_ids(pair.tokenizer, 600)
    wide = AutoModelForCausalLM.from_pretrained(pair.source, dtype=torch.float64)
    exact, theirs = (
        logprobs_along(model, ids[:1], ids[1:])[range(599), ids[1:]]
        for model in (wide, pair.theirs)
    )
    ours = torch.tensor(pair.ours.score(ids).logprobs[1:])
    assert (ours - exact).abs().mean() < min(TOLERANCE, 2 * (theirs - exact).abs().mean())
    assert (ours - exact).abs().max() < 2 * (theirs - exact).abs().max()


def test_smollm2_matches_after_5000_tokens(twins):
    pair = twins("smollm2")
    document = prose_ids(pair.tokenizer, 5000)
    question = pair.tokenizer("\n\nIn short, the people of this town").input_ids
    with pair.ours.prefix(document) as prefix:
        result = greedy(pair.ours, question, new_tokens=32, prefix=prefix)
    assert result.cached_tokens == 5000
    assert_greedy_matches(result, pair.theirs, document + question)


@pytest.mark.parametrize("ending", [".", " The mill", " The", " the ", "\n"])
def test_a_string_after_a_string_prefix_is_the_joined_string(twins, ending):
    pair, text = twins("gpt2"), prose(3) + ending
    prompts = ["er sold", " boat", "\nNobody"]
    with pair.ours.prefix(text) as prefix:
        results = greedy(pair.ours, prompts, new_tokens=4, prefix=prefix)
    for prompt, result in zip(prompts, results, strict=True):
        assert_greedy_matches(result, pair.theirs, pair.tokenizer(text + prompt).input_ids)


@pytest.mark.parametrize("name", ["smollm2", "granite"])
def test_a_chat_ends_where_transformers_ends_it(twins, name):
    pair = twins(name)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    ids = pair.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    result = pair.ours.chat(messages, max_new_tokens=100)
    assert result.finish_reason == "stop"
    assert result.token_ids == their_generate(pair.theirs, ids, max_new_tokens=100)


def test_a_document_answers_as_transformers_does_on_the_same_tokens(twins):
    pair, questions = twins("smollm2"), ["Who sold the boat?", "When did it snow?"]
    with pair.ours.read(prose(12)) as document:
        answers = document.ask(questions, max_new_tokens=12, top_logprobs=5)
        for question, answer in zip(questions, answers, strict=True):
            assert_greedy_matches(answer, pair.theirs, document.tokenize(question))


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_bfloat16_is_as_near_to_float32_as_transformers_own(twins, name):
    pair = twins(name)
    text = prose_ids(pair.tokenizer, 200)
    with kvfork.load(pair.source, dtype="bfloat16") as model:
        # One row a position, so that every row's context is the text itself.
        results = greedy(model, [text[: end + 1] for end in range(len(text))], new_tokens=1)
    top = torch.tensor([result.top_logprobs[0] for result in results], dtype=torch.float64)
    ids, ours = top[..., 0].long(), top[..., 1]

    narrow = AutoModelForCausalLM.from_pretrained(pair.source, dtype=torch.bfloat16)
    exact, theirs = (
        logits(model, text, len(text)).float().log_softmax(-1).gather(1, ids)
        for model in (pair.theirs, narrow)
    )
    assert 0 < (ours - exact).abs().mean() <= (theirs - exact).abs().mean()


def test_sampled_tokens_report_raw_logprobs(twins):
    pair = twins("gpt2")
    prompt = prose_ids(pair.tokenizer, 20)
    result = pair.ours.generate(
        prompt, max_new_tokens=30, temperature=1.5, top_p=0.9, repetition_penalty=1.3, seed=0
    )
    expected = logprobs_along(pair.theirs, prompt, result.token_ids)
    assert result.token_ids != expected.argmax(-1).tolist()
    assert_close(result.logprobs, expected[range(len(expected)), result.token_ids])
