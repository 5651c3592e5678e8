"""Each setting reaches the engine, for all rows or for one, and a bad one is named."""

import math

import numpy as np
import pytest
from support import BRIEF

import kvfork

SEA = "The sea is"
SAMPLED = BRIEF | {"temperature": 1.0}


def test_decoding_is_greedy_whatever_the_models_own_defaults(llama):
    result = llama.generate(SEA, top_logprobs=3, **BRIEF)
    chosen = list(zip(result.token_ids, result.logprobs, strict=True))
    assert [step[0] for step in result.top_logprobs] == chosen
    assert {len(step) for step in result.top_logprobs} == {3}
    assert len(llama.generate(SEA, ignore_eos=True).token_ids) == 256


def test_a_sweep_of_temperatures_may_start_at_zero_with_its_filters_on(gpt2):
    filters = {"top_k": 40, "top_p": 0.9, "min_p": 0.01, "seed": 1}
    cold, warm = gpt2.generate([SEA] * 2, temperature=[0, 1.5], **filters, **BRIEF)
    assert cold == gpt2.generate(SEA, **BRIEF)
    assert warm == gpt2.generate(SEA, temperature=1.5, **filters, **BRIEF)


def test_log_probabilities_are_raw_whatever_the_filters(gpt2):
    def first_step(**settings):
        return gpt2.generate(SEA, max_new_tokens=1, top_logprobs=4, **settings).top_logprobs[0]

    raw = first_step()
    assert first_step(temperature=0, top_p=0.2) == raw
    assert first_step(temperature=1.5, top_p=0.2) == raw
    assert first_step(logit_bias={raw[0][0]: -math.inf}, repetition_penalty=2) == raw
    assert sum(math.exp(logprob) for _, logprob in raw) < 1


def test_every_end_id_stops_a_row_and_stays_out_of_its_text(llama):
    ends = llama.info().end_token_ids
    assert len(ends) == 3
    for end in ends:
        result = llama.generate("Say yes.", logit_bias={end: 100}, min_new_tokens=2)
        assert (result.finish_reason, result.token_ids[2:]) == ("stop", [end])
        assert result.text == llama.detokenize(result.token_ids[:2])
        assert llama.generate("Say yes.", logit_bias={end: 100}, **BRIEF).token_ids == [end] * 8


def test_a_seed_fixes_the_draw_and_no_seed_does_not(gpt2):
    same, again, other = gpt2.generate([SEA] * 3, seed=[1, 1, 2], **SAMPLED)
    assert same == again == gpt2.generate(SEA, seed=1, **SAMPLED) != other
    first, second = gpt2.generate([SEA] * 2, **SAMPLED)
    assert first.token_ids != second.token_ids


def test_n_gives_each_prompt_a_list_whose_samples_do_not_depend_on_n(gpt2):
    four = gpt2.generate(SEA, n=4, seed=1, **SAMPLED)
    assert len({tuple(sample.token_ids) for sample in four}) == 4
    rows = gpt2.generate([SEA] * 3, n=[2, 1, None], seed=1, **SAMPLED)
    assert rows == [four[:2], four[:1], four[0]]
    _, failed = gpt2.generate([SEA, ""], n=2, errors="return", **BRIEF)
    assert [sample.finish_reason for sample in failed] == ["error", "error"]


@pytest.mark.parametrize("narrowest", [{"top_k": 1}, {"top_p": 1e-9}, {"min_p": 1.0}])
def test_each_filter_can_narrow_sampling_to_the_likeliest(gpt2, narrowest):
    greedy = gpt2.generate(SEA, **BRIEF)
    assert gpt2.generate(SEA, seed=1, **SAMPLED) != greedy
    assert gpt2.generate(SEA, seed=1, **SAMPLED, **narrowest) == greedy


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_a_large_penalty_stops_repeats(gpt2, penalty):
    result = gpt2.generate(SEA, allow=range(8), **{penalty: 100}, **BRIEF)
    assert sorted(result.token_ids) == list(range(8))


def test_repetition_penalty_counts_the_prompt(gpt2):
    settings, favourite = {"repetition_penalty": 1e6, "max_new_tokens": 1}, 7
    # Biased below zero, a penalised token falls behind one that is not.
    bias = {favourite: -50, 0: -60}
    both = {"allow": [favourite, 0], "logit_bias": bias}
    assert gpt2.generate([favourite], **both, **settings).token_ids == [0]


def test_drafting_changes_the_work_and_not_the_result(gpt2):
    settings = {"allow": [ord("a")], "max_new_tokens": 50, "top_logprobs": 2}
    plain = gpt2.generate("aaaaaaaa", draft=False, **settings)
    assert gpt2.stats().drafted_tokens == 0
    assert gpt2.generate("aaaaaaaa", **settings) == plain
    assert gpt2.stats().drafted_tokens >= gpt2.stats().accepted_tokens > 0


@pytest.mark.parametrize(("rows", "drafts"), [(6, True), (7, False)])
def test_rows_draft_only_while_the_step_has_room(gpt2, rows, drafts):
    prompts = [f"{row}aaaa" for row in range(rows)]
    gpt2.generate(prompts, allow=[ord("a")], max_new_tokens=20)
    assert (gpt2.stats().drafted_tokens > 0) == drafts


def test_every_setting_may_differ_by_row(gpt2):
    columns = {
        "max_new_tokens": np.array([3, 9, 6]),
        "temperature": [None, 0.7, 1.2],
        "top_k": [None, 5, None],
        "seed": [None, 2**64 - 1, 0],
        "allow": [None, {5, 6, 7}, range(100)],
        "logit_bias": [{9: 50.0}, None, None],
        "stop": [None, ["\x06"], []],
        "ignore_eos": [True, None, False],
        "top_logprobs": [0, 2, 1],
    }
    expected = [
        gpt2.generate(SEA, **{name: column[row] for name, column in columns.items()})
        for row in range(3)
    ]
    assert gpt2.generate([SEA] * 3, **columns) == expected
    assert expected[0].token_ids == [9, 9, 9]
    assert set(expected[1].token_ids) <= {5, 6, 7}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": [1, 2, 3]}, "temperature has 3 values, but the call has 2 rows"),
        ({"prefix": [None]}, "prefix has 1 values, but the call has 2 rows"),
        ({"temperature": [1, -1]}, "Row 1: temperature is -1"),
        ({"max_new_tokens": [4, -1]}, "Row 1: max_new_tokens is -1"),
        ({"temperature": 1, "top_p": [0.5, 1.5]}, "Row 1: top_p is 1.5"),
        ({"temperature": math.nan}, "^temperature is -?nan"),
        ({"temperature": "hot"}, "temperature is 'hot', but must be a number"),
        ({"top_p": 0.9}, "top_p needs a temperature"),
        ({"temperature": 0, "top_p": 1.5}, "top_p is 1.5"),
        ({"max_new_tokens": 2.5}, "max_new_tokens is 2.5"),
        ({"seed": -1}, "seed is -1"),
        ({"n": 0}, "n is 0"),
        ({"stop": ""}, "stop is ''"),
        ({"allow": []}, "allow is empty"),
        ({"logit_bias": {"sea": 1}}, "keys of logit_bias"),
        ({"logit_bias": {99_999: 1}}, "99999"),
        ({"top_logprobs": 10**6}, "top_logprobs"),
        ({"prefix": "a text"}, r"must be a Prefix, such as model.prefix\(text\)"),
        ({"errors": "ignore"}, "errors is 'ignore'"),
        ({"progress": "yes", "stream": True}, "progress is 'yes'"),
        ({"truncate": "right"}, "truncate is 'right'"),
        ({"temprature": 1}, "did you mean temperature"),
        ({"do_sample": True}, "give a temperature"),
    ],
)
def test_a_bad_setting_is_named_and_the_model_stays_usable(gpt2, settings, message):
    with pytest.raises(kvfork.InputError, match=message):
        gpt2.generate([SEA, SEA], **settings)
    assert gpt2.stats().computed_tokens == 0
    assert len(gpt2.generate(SEA, **BRIEF).token_ids) == 8


def test_only_a_rows_own_bad_setting_fails_alone(gpt2):
    good, bad = gpt2.generate([SEA] * 2, temperature=[0, -1], errors="return", **BRIEF)
    assert good == gpt2.generate(SEA, **BRIEF)
    assert "temperature is -1" in str(bad.error)
    with pytest.raises(kvfork.InputError, match="temperature is -1"):
        gpt2.generate([SEA] * 2, temperature=-1, errors="return")


def test_an_unknown_keyword_to_any_call_is_named_with_advice(gpt2, gpt2_folder):
    document = gpt2.read(SEA)
    for call, message in [
        (lambda: kvfork.load(gpt2_folder, thread=1), "thread is not .* did you mean threads"),
        (lambda: kvfork.load(gpt2_folder, torch_dtype="auto"), "use dtype"),
        (lambda: gpt2.score(SEA, contxt="A"), "did you mean context"),
        (
            lambda: gpt2.score(SEA, max_tokens=1),
            "it takes texts, context, context_separator, prefix",
        ),
        (lambda: gpt2.generate(SEA, prefx=None), "did you mean prefix"),
        (lambda: gpt2.generate(SEA, max_tokens=1), "use max_new_tokens"),
        (lambda: gpt2.branch(SEA, 1).next_logits(token=[1]), "did you mean tokens"),
        (lambda: gpt2.stats(reset=True), "it takes none"),
        (lambda: document.choose("Why?", ["a"], histroy=[]), "did you mean history"),
        (lambda: document.prefix.save("a", overwrite=True), "it takes path, progress"),
    ]:
        with pytest.raises(kvfork.InputError, match=message) as caught:
            call()
        assert isinstance(caught.value, TypeError)
