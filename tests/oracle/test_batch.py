"""GPT-2 prompts from 32 to 1,140 tokens in one call, against transformers on one at a time."""

import pytest
from reference import assert_greedy_matches, greedy, their_generate
from texts import prose, prose_ids
from transformers import AutoTokenizer

import kvfork

LENGTHS = [32, 57, 1140, 130, 256, 411, 640, 905, 1020]
TOO_LONG = LENGTHS.index(1140)
CONTEXT = 1024
NEW_TOKENS = 12


@pytest.fixture(scope="module")
def gpt2(twins):
    return twins("gpt2")


@pytest.fixture(scope="module")
def prompts(gpt2):
    return [prose_ids(gpt2.tokenizer, length, seed=length) for length in LENGTHS]


def test_the_row_that_does_not_fit_is_named_with_its_length_and_the_limit(gpt2, prompts):
    with pytest.raises(kvfork.ContextOverflow, match=rf"(?i)row {TOO_LONG}\b.*1,?140.*1,?024"):
        gpt2.ours.generate(prompts)


def test_it_can_fail_alone_while_the_others_match(gpt2, prompts):
    results = greedy(gpt2.ours, prompts, NEW_TOKENS, errors="return")
    assert isinstance(results[TOO_LONG].error, kvfork.ContextOverflow)
    assert results[TOO_LONG].finish_reason == "error"

    for prompt, result in zip(prompts, results, strict=True):
        if len(prompt) <= CONTEXT:
            room = min(NEW_TOKENS, CONTEXT - len(prompt))
            expected = their_generate(gpt2.theirs, prompt, max_new_tokens=room, eos_token_id=None)
            assert (result.token_ids, result.finish_reason) == (expected, "length")
            assert_greedy_matches(result, gpt2.theirs, prompt)


def test_it_can_be_cut_on_request(gpt2, prompts):
    results = greedy(gpt2.ours, prompts, NEW_TOKENS, truncate="left")
    cuts = [max(0, length + NEW_TOKENS - CONTEXT) for length in LENGTHS]
    assert [result.truncated_tokens for result in results] == cuts
    assert_greedy_matches(results[TOO_LONG], gpt2.theirs, prompts[TOO_LONG][cuts[TOO_LONG] :])


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_from_a_tokenizer_matches_the_bare_rows(gpt2, side):
    tokenizer = AutoTokenizer.from_pretrained(gpt2.source, pad_token="<|endoftext|>")
    # The pad token is also the end token, and a real one must not be taken for padding.
    texts = ["Why?", prose(3), f"{tokenizer.eos_token}The boat{tokenizer.eos_token}"]
    batch = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
    results = greedy(gpt2.ours, batch.input_ids, attention_mask=batch.attention_mask)
    for text, result in zip(texts, results, strict=True):
        assert_greedy_matches(result, gpt2.theirs, tokenizer(text).input_ids)
