"""Candidates in every form, what comes back for them, and what is refused."""

import json

import numpy as np
import pytest
import tiny_models
from support import computed

import kvfork
from kvfork import _native

TEXT = "The baker sold bread"
IDS = [50, 60, 70, 80]


def same(first, second):
    return (
        first.token_ids == second.token_ids
        and np.array_equal(first.logprob, second.logprob)
        and np.array_equal(first.hidden, second.hidden)
    )


def test_ragged_candidates_come_back_in_order_and_the_text_is_computed_once(model):
    many = [[i % 400, 9, 8] if i % 50 == 0 else [i % 400] for i in range(500, 0, -1)]
    candidates = [[], [[3]], [[9], [255, 254], [9]], many]
    branches, work = computed(model, lambda: model.branch(IDS, candidates))

    listed = [(t, i, ids) for t, each in enumerate(candidates) for i, ids in enumerate(each)]
    assert branches.index.tolist() == [[t, i] for t, i, _ in listed]
    assert branches.token_ids == [ids for _, _, ids in listed]
    assert work == len(IDS) + sum(map(len, branches.token_ids))
    scores = model.score(branches.token_ids, context=[IDS[: t + 1] for t, _, _ in listed])
    assert np.array_equal(branches.logprob, np.float32([score.logprob for score in scores]))
    for row in (0, 2, 4, 503):
        alone = model.prefix(IDS[: listed[row][0] + 1] + listed[row][2])
        assert np.array_equal(branches.hidden[row], alone.hidden[-1])


def test_candidates_leave_nothing_in_the_cache(model):
    with model.prefix(IDS):
        before = model.stats().kv_bytes
        branches = model.branch(IDS, 100)
        assert (len(branches), model.stats().kv_bytes) == (400, before)


def test_lists_arrays_and_dicts_agree(model):
    grid = np.arange(8).reshape(4, 2) + 100
    expected = model.branch(IDS, grid.tolist())
    as_dict = {np.int64(t): list(grid[t]) for t in (3, 1, 0, 2)}
    for candidates in (grid, grid[:, :, None], as_dict, [tuple(row) for row in grid.tolist()]):
        branches = model.branch(np.array(IDS), candidates)
        assert same(branches, expected)
        assert np.array_equal(branches.index, expected.index)


def test_positions_count_bos_and_offsets_are_the_texts(llama):
    branches = llama.branch(TEXT, {0: ["The"]})
    assert branches.text_token_ids == llama.tokenize(TEXT)
    assert branches.offsets == [(0, 0), *llama.score(TEXT).offsets]
    assert branches.logprob[0] == np.float32(llama.score("The").logprob)
    assert llama.branch(IDS, 1).offsets is None


@pytest.mark.parametrize(
    "context",
    [
        "She opened the note",
        "We drank some ",
        "It snowed \n",
        "Owls\u00a0",
        "日本\u3000 \u2003\n",
        "日本",
    ],
)
def test_strings_follow_the_seam_rule_of_score(model, context):
    options = ["book", "s", " again", "tea", " 1874, and"]
    scores = model.score(options, context=context, context_separator="")
    last = len(model.tokenize(context)) - 1
    in_text = model.branch(context, {last: options})
    after_prefix = model.branch("", {-1: options}, prefix=model.prefix(context))
    for position, branches in [(last, in_text), (-1, after_prefix)]:
        assert branches.index.tolist() == [[position, i] for i in range(len(options))]
        assert branches.token_ids == [score.token_ids for score in scores]
        assert branches.merged.tolist() == [score.merged for score in scores]
        assert np.array_equal(branches.logprob, np.float32([score.logprob for score in scores]))


def test_positions_start_after_the_prefix(model):
    branches = model.branch(IDS[2:], {-1: [5], 1: [6]}, prefix=model.prefix(IDS[:2]))
    assert branches.text_token_ids == IDS[2:]
    assert same(branches, model.branch(IDS, {1: [5], 3: [6]}))


def test_allow_keeps_whole_options_and_their_numbers(model):
    branches = model.branch(IDS, [[1, 2, 3], [[2, 3], [2, 4], "\x03", 4]], allow={2, 3})
    assert branches.index.tolist() == [[0, 1], [0, 2], [1, 0], [1, 2]]
    assert same(branches, model.branch(IDS, [[2, 3], [[2, 3], 3]]))


@pytest.mark.parametrize("allow", [None, range(100, 140), [9, 7]])
def test_a_count_means_the_likeliest_among_the_allowed(model, allow):
    ranked = model.score([*IDS[1:], 0], context=IDS[:1], top_logprobs=model.vocab_size).top_logprobs
    tops = [[t for t, _ in top if allow is None or t in allow][:3] for top in ranked]
    branches, expected = model.branch(IDS, 3, allow=allow), model.branch(IDS, tops)
    assert same(branches, expected)
    assert np.array_equal(branches.index, expected.index)


def test_a_count_skips_the_prefixs_tokens_that_the_seam_replaced(tmp_path):
    folder = tiny_models.write_llama(tmp_path)
    # Like Llama 3's tokenizer, this one then has a single token for a stop and a newline.
    path = folder / "tokenizer.json"
    path.write_text(_with_last_merge(path.read_text(encoding="utf-8"), ".", "Ċ"), encoding="utf-8")
    with kvfork.load(folder) as model:
        before = model.tokenize("It snowed.")
        assert len(model.tokenize("It snowed.\n")) == len(before)
        branches = model.branch("Owls", 2, prefix=model.prefix("It snowed.\n"))
        expected = model.branch(branches.text_token_ids, 2, prefix=model.prefix(before))
        assert branches.text_token_ids == model.tokenize("\nOwls", bos=False)
        assert same(branches, expected)
        assert np.array_equal(branches.next_logits([0]), expected.next_logits([0]))
        assert np.array_equal(branches.next_top(2)[1], expected.next_top(2)[1])


def _with_last_merge(source, left, right):
    tokenizer = json.loads(source)
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    vocabulary[left + right] = vocabulary.pop(max(vocabulary, key=vocabulary.get))
    merges[-1] = f"{left} {right}" if isinstance(merges[-1], str) else [left, right]
    return json.dumps(tokenizer)


@pytest.mark.parametrize(
    ("candidates", "allow"), [([], None), ({}, None), (0, None), (3, []), ([[1], [[2, 3]]], [3])]
)
def test_no_surviving_candidate_gives_empty_arrays(gpt2, candidates, allow):
    branches = gpt2.branch(IDS, candidates, allow=allow)
    arrays = [branches.index, branches.logprob, branches.merged, branches.hidden]
    arrays += [branches.next_logits(), branches.next_logprobs(tokens=[1]), *branches.next_top(5)]
    shapes = [(0, 2), (0,), (0,), (0, 64), (0, gpt2.vocab_size), (0, 1), (0, 5), (0, 5)]
    assert [array.shape for array in arrays] == shapes
    assert (len(branches), branches.token_ids, branches.text_token_ids) == (0, [], IDS)


def test_any_part_of_the_logits_equals_that_part_of_the_whole(model):
    branches = model.branch(IDS, 3)
    logits, logprobs = branches.next_logits(), branches.next_logprobs()
    assert logits.shape == (12, model.vocab_size)
    total = np.log(np.exp(logits.astype(np.float64)).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(logprobs, logits - total, atol=1e-5)
    for rows in ([7, 0, 7, -1], slice(2, None, 3), branches.index[:, 0] == 2, []):
        assert np.array_equal(branches.next_logits(rows), logits[rows])
        for tokens in ([300, 2, 300], []):
            assert np.array_equal(branches.next_logits(rows, tokens), logits[rows][:, tokens])
            assert np.array_equal(branches.next_logprobs(rows, tokens), logprobs[rows][:, tokens])
    ids, values = branches.next_top(4)
    assert np.array_equal(ids, np.argsort(-logits, axis=1, kind="stable")[:, :4])
    assert np.array_equal(values, np.take_along_axis(logprobs, ids, axis=1))


def test_more_than_memory_holds_is_refused_at_once_with_the_way_out(gpt2, monkeypatch):
    branches = gpt2.branch(IDS, 250)
    monkeypatch.setattr(_native, "free_memory", lambda: 100_000)
    message = (
        r"1,000 rows of \d+ logits take [\d.]+ MB, but 0.1 MB is free.*rows=.*tokens=.*next_top"
    )
    for ask in (branches.next_logits, branches.next_logprobs):
        with pytest.raises(kvfork.OutOfMemory, match=message):
            ask()
        assert ask(tokens=[1, 2]).shape == (1000, 2)
    with pytest.raises(kvfork.OutOfMemory, match="lower k"):
        branches.next_top(400)
    with pytest.raises(kvfork.OutOfMemory, match="hidden states of 1,000 candidates"):
        gpt2.branch(IDS, 250)


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ({4: [1]}, "position 4, option 0: .*outside the text, which has 4 tokens.* 0 to 3"),
        (np.ones((5, 2), int), "position 4, option 0: .*outside the text"),
        ({-1: [1]}, "position -1, option 0: .*after the prefix"),
        ({-2: [1]}, "position -2, option 0: .*outside the text"),
        ([[], [1, []]], "position 1, option 1: the candidate is empty"),
        ([["a", ""]], "position 0, option 1: the candidate is empty"),
        ([[1, 2, 10**6]], "position 0, option 2: a token id is 1000000, but must be from 0 to"),
        ([[1, [2, -1]]], "position 0, option 1: a token id is -1"),
        ([[2**70]], "position 0, option 0: a token id is"),
        ({2: [1, 1.0]}, "position 2, option 1: the candidate is 1.0"),
        ({2: [True]}, "position 2, option 0: the candidate is True"),
        ({2: ["\ud800"]}, "position 2, option 0: .*surrogate"),
        ({3: [1, [1] * 513]}, "position 3, option 1: .*513 tokens, but may have 512; score"),
        (["cat", "dog"], r"candidates\[0\] is 'cat', but must be a list"),
        ({"0": [1]}, "a position in candidates is '0'"),
        ("cat", "candidates is 'cat'"),
        (-1, "candidates is -1"),
    ],
)
def test_a_bad_candidate_is_named_by_position_and_option(gpt2, candidates, message):
    with pytest.raises(kvfork.InputError, match=message):
        gpt2.branch(IDS, candidates)
    assert gpt2.stats().computed_tokens == 0


def test_a_candidate_may_reach_the_end_of_the_context_but_not_pass_it(tmp_path):
    with kvfork.load(tiny_models.write_gpt2(tmp_path, n_positions=4)) as model:
        assert len(model.branch(IDS, {1: [[1, 2]], 2: [1]})) == 2
        for candidates, where in [({2: [1, [1, 2]]}, "2, option 1"), ({3: [1]}, "3"), (2, "3")]:
            with pytest.raises(kvfork.ContextOverflow, match=f"position {where}.*token 5.*holds 4"):
                model.branch(IDS, candidates)


def test_other_bad_arguments_are_named(gpt2):
    branches = gpt2.branch(IDS, 1)
    for call, message in [
        (lambda: gpt2.branch(IDS, 1, allow=[10**6]), "an id in allow is 1000000"),
        (lambda: branches.next_logits(rows=[4]), "a row is 4, but must be one of the 4"),
        (lambda: branches.next_logits(rows=[True, False]), "mask of 4 flags"),
        (lambda: branches.next_logprobs(tokens=[-1]), "an id in tokens is -1"),
        (lambda: branches.next_top(10**6), "k is 1000000"),
    ]:
        with pytest.raises(kvfork.InputError, match=message):
            call()


def test_the_arrays_outlive_the_model_but_logits_need_it(gpt2_folder):
    with kvfork.load(gpt2_folder) as model:
        branches, hidden = model.branch(IDS, 2), model.branch(IDS, 2).hidden
    assert np.array_equal(branches.hidden, hidden)
    with pytest.raises(kvfork.Error, match="closed"):
        branches.next_logits()
