"""Rows of any lengths and forms, and what happens when one of them is bad or too long."""

import pickle

import numpy as np
import pytest
from support import BRIEF, DOC, computed

import kvfork

LENGTHS = [32, 48, 100, 257, 512, 800, 1000, 1020, 1140]


def ids(length, start=0):
    return [(start + 7 * i) % 400 for i in range(length)]


def test_one_text_gives_one_result_and_a_list_a_list(gpt2):
    one, tokens = gpt2.generate("The sea", **BRIEF), gpt2.tokenize("The sea")
    assert (one.prompt_tokens, len(one.token_ids), len(one.logprobs)) == (len(tokens), 8, 8)
    assert (one.finish_reason, one.error, one.top_logprobs) == ("length", None, [])
    assert one.text == gpt2.detokenize(one.token_ids)
    for single in (tokens, tuple(tokens), np.array(tokens), list(np.array(tokens, np.int16))):
        assert gpt2.generate(single, **BRIEF) == one
    for pair in (["The sea", tokens], np.array([tokens] * 2), np.array(["The sea"] * 2)):
        assert gpt2.generate(pair, **BRIEF) == [one, one]
    assert gpt2.generate([]) == list(gpt2.generate([], stream=True)) == []
    assert pickle.loads(pickle.dumps(one)) == one


def test_questions_of_unequal_length_after_a_prefix_equal_their_uncached_runs(model):
    questions = [" Why?", f" {DOC[:150]}?"]
    solo = []
    for question in questions:
        solo.append(model.generate(DOC + question, **BRIEF))
        model.clear_cache()
    assert [result.cached_tokens for result in solo] == [0, 0]
    assert model.generate(questions, prefix=model.prefix(DOC), **BRIEF) == solo


def test_an_end_token_in_a_prompt_is_attended_to_and_stops_nothing(gpt2):
    [end] = gpt2.info().end_token_ids
    prompts = [ids(2), [*ids(4), end, *ids(4)], ids(60), ids(4) + ids(4)]
    results = gpt2.generate(prompts, max_new_tokens=8, min_new_tokens=8)
    assert [len(result.token_ids) for result in results] == [8] * 4
    assert results[1] == gpt2.generate(prompts[1], max_new_tokens=8, min_new_tokens=8)
    assert results[1].logprobs != results[3].logprobs


def test_work_follows_the_real_token_count(gpt2):
    prompts = [ids(900), ids(40, start=1), ids(4, start=2)]
    _, work = computed(gpt2, lambda: gpt2.generate(prompts, max_new_tokens=1))
    assert work == 944


def test_a_shared_start_is_computed_once_on_a_cold_engine(model):
    prompts = [model.tokenize(f"{DOC} Question {i}?") for i in range(20)]
    shared = len(model.tokenize(DOC))
    results, work = computed(model, lambda: model.generate(prompts, max_new_tokens=1))
    assert shared < work <= shared + sum(len(prompt) - shared for prompt in prompts)
    assert sum(result.prompt_tokens - result.cached_tokens for result in results) == work


def test_ten_thousand_rows_come_back_in_order(gpt2):
    results = gpt2.generate([[i % 400, i // 400] for i in range(10_000)], max_new_tokens=2)
    for i in (0, 401, 5_000, 9_999):
        assert results[i] == gpt2.generate([i % 400, i // 400], max_new_tokens=2)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_equals_its_rows(gpt2, side):
    rows = [ids(3), ids(9, start=1)]
    padding = [(9 - len(row), 0) if side == "left" else (0, 9 - len(row)) for row in rows]
    padded = np.array([np.pad(row, pad) for row, pad in zip(rows, padding, strict=True)])
    mask = np.array([np.pad([1] * len(row), pad) for row, pad in zip(rows, padding, strict=True)])
    expected = gpt2.generate(rows, **BRIEF)
    assert gpt2.generate(padded, attention_mask=mask, **BRIEF) == expected
    assert gpt2.generate(padded[0], attention_mask=mask[0] == 1, **BRIEF) == expected[0]


@pytest.mark.parametrize(
    ("prompts", "mask", "message"),
    [
        ([[1, 2, 3]] * 2, [[1, 1, 1], [1, 0, 1]], "Row 1: attention_mask has a hole at position 1"),
        ([[1, 2, 3]] * 2, [[1, 1, 1], [0, 0, 0]], "Row 1: the text is empty"),
        ([[1, 2, 3]] * 2, [[1, 1, 1], [1, 1]], "Row 1: attention_mask has 2 entries for 3 tokens"),
        ([[1, 2, 3]] * 2, [[1, 1, 1]], "attention_mask has 1 values, but the call has 2 rows"),
        ([[1, 2, 3]], [[1, 2, 1]], "zeros and ones"),
        (["Hi"], [[1]], "a string has no padding"),
    ],
)
def test_a_bad_mask_is_named(gpt2, prompts, mask, message):
    with pytest.raises(kvfork.InputError, match=message):
        gpt2.generate(prompts, attention_mask=mask)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("", "empty"),
        ([], "empty"),
        (None, "the prompt is None"),
        (b"bytes", "must be a string"),
        ([1, 99_999], "99999"),
        ([1, -1], "-1"),
        ([1, 2**40], "item 1 of the prompt"),
        ([1, 2.5], "item 1 of the prompt is 2.5"),
        ([True, False], "item 0 of the prompt is True"),
        ("caf\udce9", "lone surrogate"),
    ],
)
def test_a_bad_row_fails_the_call_before_any_work_or_fails_alone(llama, bad, message):
    with pytest.raises(kvfork.InputError, match=f"^Row 1: .*{message}") as caught:
        llama.generate(["Say", bad, "Why"], **BRIEF)
    assert caught.value.row == 1
    assert llama.stats().computed_tokens == 0

    first, failed, last = llama.generate(["Say", bad, "Why"], errors="return", **BRIEF)
    assert [first, last] == llama.generate(["Say", "Why"], **BRIEF)
    assert (failed.finish_reason, failed.token_ids) == ("error", [])
    assert isinstance(failed.error, kvfork.InputError)


@pytest.mark.parametrize("prompts", [None, 7, {"a", "b"}, {"input_ids": [[1]]}])
def test_what_is_neither_a_text_nor_a_list_is_refused(gpt2, prompts):
    with pytest.raises(kvfork.InputError, match="prompts is"):
        gpt2.generate(prompts)


def test_a_row_past_the_context_is_named_with_its_length_and_the_limit(gpt2):
    with pytest.raises(kvfork.ContextOverflow, match=r'Row 8: .*1140.*1024.*truncate="left"'):
        gpt2.generate([ids(length) for length in LENGTHS], **BRIEF)
    with pytest.raises(kvfork.ContextOverflow, match=r"1,?140.*1,?024"):
        gpt2.generate(ids(140), prefix=gpt2.prefix(ids(1000)))
    with pytest.raises(kvfork.ContextOverflow, match=r"1,?140.*1,?024"):
        gpt2.prefix(ids(1140))


def test_the_rows_that_fit_run_and_one_that_fills_the_context_ends_with_length(gpt2):
    prompts = [ids(length, start=length) for length in LENGTHS]
    *fitting, too_long = gpt2.generate(prompts, errors="return", **BRIEF)
    assert isinstance(too_long.error, kvfork.ContextOverflow)
    gpt2.clear_cache()
    assert fitting == [gpt2.generate(prompt, **BRIEF) for prompt in prompts[:-1]]
    assert fitting[-1].finish_reason == "length"
    assert 0 < len(fitting[-1].token_ids) < 8


def test_truncation_is_reported_and_leaves_room_for_the_new_tokens(gpt2):
    short, cut = gpt2.generate([ids(32), ids(1140)], truncate="left", **BRIEF)
    assert (short.truncated_tokens, cut.truncated_tokens) == (0, 1140 + 8 - 1024)
    assert (cut.prompt_tokens, len(cut.token_ids)) == (1016, 8)
    assert cut.logprobs == gpt2.generate(ids(1140)[-1016:], **BRIEF).logprobs


def test_truncation_keeps_bos_and_the_prefix(gpt2):
    text = DOC + DOC
    whole = gpt2.tokenize(text, bos=True)
    result = gpt2.generate(text, bos=True, truncate="left", **BRIEF)
    assert result.logprobs == gpt2.generate(whole[:1] + whole[-1015:], **BRIEF).logprobs

    prefix = gpt2.prefix("She opened the note")
    result = gpt2.generate(f"book {text}", prefix=prefix, truncate="left", **BRIEF)
    kept = prefix.token_ids + gpt2.tokenize(text)[len(prefix) - 1016 :]
    assert result.logprobs == gpt2.generate(kept, **BRIEF).logprobs


def test_truncation_that_would_leave_nothing_is_refused(gpt2):
    with pytest.raises(kvfork.ContextOverflow, match="lower max_new_tokens"):
        gpt2.generate(ids(50), prefix=gpt2.prefix(ids(1000)), truncate="left", max_new_tokens=24)
