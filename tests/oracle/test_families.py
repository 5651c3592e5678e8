"""Each architecture, as a small random model."""

import numpy as np
import pytest
import small_models
from reference import (
    assert_close,
    assert_greedy_matches,
    assert_mistake_shows,
    greedy,
    logits,
    logprobs_along,
)
from small_models import LLAMA3_ROPE
from texts import random_ids

import kvfork


@pytest.mark.parametrize("name", small_models.CONFIGS)
def test_a_ragged_batch_matches_each_row_alone(twins, name):
    pair = twins(name)
    # Some rows cross a window's edge, or 256 or 512 positions, while they generate.
    prompts = [random_ids(length, seed=length) for length in (1, 18, 35, 250, 295, 507, 900)]
    for prompt, result in zip(prompts, greedy(pair.ours, prompts), strict=True):
        assert_greedy_matches(result, pair.theirs, prompt)


@pytest.mark.parametrize("name", small_models.CONFIGS)
def test_rows_after_a_shared_prefix_match_the_joined_texts(twins, name):
    pair = twins(name)
    document = random_ids(601)
    questions = [random_ids(length, seed=length) for length in (1, 7, 70)]
    with pair.ours.prefix(document) as prefix:
        results = greedy(pair.ours, questions, prefix=prefix)
    for question, result in zip(questions, results, strict=True):
        assert_greedy_matches(result, pair.theirs, document + question)


@pytest.mark.parametrize("isa", kvfork.system_info().supported_isas)
@pytest.mark.parametrize(
    "name", ["small-gpt2", "llama3.2", "qwen3-sliding", "gemma2", "qwen3.5-moe"]
)
def test_every_code_path_matches(twins, name, isa, monkeypatch):
    pair, prompt = twins(name), random_ids(300)
    monkeypatch.setenv("KVFORK_ISA", isa)
    with kvfork.load(pair.source) as model:
        assert model.info().isa == isa
        assert_greedy_matches(greedy(model, prompt), pair.theirs, prompt)


@pytest.mark.parametrize(
    "wrong_rope",
    [
        pytest.param({"rope_type": "default", "rope_theta": 500000.0}, id="unscaled"),
        pytest.param(LLAMA3_ROPE | {"factor": 8.0}, id="factor-of-llama-3.1"),
        pytest.param(LLAMA3_ROPE | {"high_freq_factor": 2.0}, id="narrower-blend"),
        pytest.param(LLAMA3_ROPE | {"rope_theta": 10000.0}, id="default-theta"),
    ],
)
def test_llama_3_2_matches_where_a_wrong_rope_would_not(twins, wrong_rope):
    pair, prompt = twins("llama3.2"), random_ids(1500)
    result = greedy(pair.ours, prompt)
    assert_greedy_matches(result, pair.theirs, prompt)
    assert_mistake_shows(result, small_models.build("llama3.2", rope_parameters=wrong_rope), prompt)


@pytest.mark.parametrize("error", [-1, 1])
@pytest.mark.parametrize(
    "name",
    [
        "mistral-window-24",
        "mistral-window-300",
        "qwen2-sliding",
        "qwen3-sliding",
        "gemma3",
        "gpt-oss",
    ],
)
def test_a_window_matches_where_one_off_by_one_would_not(twins, name, error):
    pair, prompt = twins(name), random_ids(700)
    result = greedy(pair.ours, prompt, new_tokens=40)
    assert_greedy_matches(result, pair.theirs, prompt)
    window = pair.theirs.config.sliding_window + error
    assert_mistake_shows(result, small_models.build(name, sliding_window=window), prompt)


def test_longrope_has_the_short_table_unless_a_longer_context_is_asked_for(twins):
    pair, prompt = twins("phi4-mini"), random_ids(1500)
    assert pair.ours.context_length == 1024
    with pytest.raises(kvfork.ContextOverflow, match="context_length"):
        greedy(pair.ours, prompt)
    with kvfork.load(pair.source, context_length=2000) as longer:
        assert longer.context_length == 2000
        assert longer.info().fingerprint != pair.ours.info().fingerprint
        assert_greedy_matches(greedy(longer, prompt), pair.theirs, prompt)
    with pytest.raises(kvfork.InputError, match="4096"):
        kvfork.load(pair.source, context_length=4097)


@pytest.mark.parametrize("name", small_models.BEYOND_LLAMA)
def test_a_reloaded_text_is_asked_scored_and_branched_as_in_transformers(twins, name, tmp_path):
    pair, text, more = twins(name), random_ids(300), random_ids(20, seed=1)
    pair.ours.read(text).save(tmp_path / "text.kvf")
    with kvfork.load(pair.source) as model:
        # With two tokens to choose from, the answer repeats itself, and is drafted.
        answer = model.load_document(tmp_path / "text.kvf").ask(
            more, max_new_tokens=30, allow=[7, 8]
        )
        assert (answer.cached_tokens, model.stats().drafted_tokens > 0) == (300, True)
        whole = text + more + answer.token_ids
        expected = logprobs_along(pair.theirs, whole[:1], whole[1:])[range(349), whole[1:]]
        assert_close(answer.logprobs, expected[-30:])
        assert_close(model.score(whole).logprobs[1:], expected)

        candidates = {0: [[5]], 150: [[6], [7, 8, 9, 10, 11]], 299: [[12, 13]]}
        branches = model.branch(text, candidates)
        for (position, option), ours in zip(branches.index, branches.next_logits(), strict=True):
            tried = text[: position + 1] + candidates[position][option]
            assert_close(ours, logits(pair.theirs, tried, 1)[0])


@pytest.mark.parametrize("name", small_models.BEYOND_LLAMA)
def test_the_narrow_dtypes_stay_near_float32(twins, name):
    pair, ids = twins(name), random_ids(200)
    exact = np.array(pair.ours.score(ids).logprobs[1:])
    for dtype, share in [("bfloat16", 0.05), ("int8", 0.15)]:
        with kvfork.load(pair.source, dtype=dtype) as model:
            errors = np.abs(model.score(ids).logprobs[1:] - exact)
        # A wrong weight is off by the whole spread. So is a token whose experts nearly tie.
        assert 0 < np.median(errors) < share * exact.std()


@pytest.mark.parametrize("name", ["gpt2-options", "llama3.2", "gemma2", "granite3"])
def test_the_whole_distribution_matches(twins, name):
    pair, prompt = twins(name), random_ids(40)
    result = pair.ours.generate(prompt, max_new_tokens=1, top_logprobs=small_models.VOCAB)
    by_id = [logprob for _, logprob in sorted(result.top_logprobs[0])]
    assert_close(by_id, logits(pair.theirs, prompt, 1)[0].log_softmax(-1))
