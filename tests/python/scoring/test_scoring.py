"""Scores: their bits, the cache, long texts and bad rows."""

import math
import random

import numpy as np
import pytest
import tiny_models
from support import BRIEF, DOC, QUESTION, bits, computed, run_python

import kvfork


def test_a_first_token_has_nan_without_bos_and_a_value_with_it(gpt2):
    bare, started = gpt2.score("Owls hunt.", bos=False), gpt2.score("Owls hunt.", bos=True)
    assert bare.token_ids == started.token_ids == gpt2.tokenize("Owls hunt.")
    assert (bare.bos, started.bos) == (False, True)
    assert math.isnan(bare.logprobs[0])
    assert bare.logprob == math.fsum(bare.logprobs[1:])
    assert started.logprob == math.fsum(started.logprobs) < 0


@pytest.mark.parametrize("text", ["", "O", [7]])
def test_a_sum_of_nothing_is_nan_and_not_greedy(gpt2, text):
    score = gpt2.score(text, bos=False)
    assert math.isnan(score.logprob)
    assert not score.is_greedy
    assert score == gpt2.score(text, bos=False)


def test_the_tokenizers_bos_comes_first_and_is_not_scored(llama):
    ids = llama.tokenize("Name a fruit.")
    score = llama.score("Name a fruit.")
    assert (score.token_ids, score.bos) == (ids[1:], True)
    assert score.logprobs == llama.score(ids).logprobs[1:]
    assert llama.score(" a fruit.", prefix=llama.prefix("Name")).bos


def test_bos_follows_a_learned_prefix(llama):
    prefix = llama.prefix(embeddings=tiny_models.random_values("vectors", (5, 64)))
    bos, *ids = llama.tokenize("Name a fruit.")
    expected = llama.score(ids, context=[bos], prefix=prefix)
    assert bits(llama.score("Name a fruit.", prefix=prefix)) == bits(expected)


def test_one_text_gives_one_score_and_a_list_a_list(model):
    ids = model.tokenize("The old ferry")
    assert model.score([]) == []
    assert model.score(np.array([ids, ids])) == [model.score(np.array(ids))] * 2
    assert model.score([" a", "b"], context=["The", None]) == [
        model.score(" a", context="The"),
        model.score("b"),
    ]


def test_padding_on_either_side_is_left_out(model):
    padded, mask = [[0, 0, 5, 6], [7, 8, 9, 0]], [[0, 0, 1, 1], [1, 1, 1, 0]]
    assert model.score(padded, attention_mask=mask) == model.score([[5, 6], [7, 8, 9]])


def test_sentences_score_the_same_in_any_order(model):
    ends = ["", " crossed", " crossed the river", " is green", "man sold bread", " crossed it."]
    texts = [f"The old ferry{end}" for end in ends]
    forward = model.score(texts)
    model.clear_cache()
    assert model.score(texts[::-1]) == forward[::-1]


def test_cached_text_is_scored_in_full_and_runs_no_layer(model):
    text = DOC + " It snowed."
    cold = model.score(text, top_logprobs=2)
    assert len(cold.logprobs) == len(cold.top_logprobs) == len(cold.offsets) == len(cold.token_ids)
    model.clear_cache()

    held, ids = model.prefix(DOC, bos=True), model.tokenize(text, bos=True)
    warm, work = computed(model, lambda: model.score(text, top_logprobs=2))
    assert warm == cold
    assert (warm.cached_tokens, work) == (len(held), len(ids) - len(held) - 1)
    assert computed(model, lambda: model.score(text, top_logprobs=2)) == (cold, 0)


def test_a_score_is_the_same_cold_warm_and_reloaded(model, tmp_path):
    cold = model.score(f" {QUESTION}", context=DOC)
    with model.prefix(DOC) as prefix:
        assert model.score(f" {QUESTION}", prefix=prefix) == cold
        prefix.save(tmp_path / "doc.kvf")
    model.clear_cache()
    loaded = model.load_prefix(tmp_path / "doc.kvf")
    assert computed(model, lambda: model.score(f" {QUESTION}", prefix=loaded)) == (
        cold,
        len(cold.token_ids) - 1,
    )


def test_rows_compute_the_context_that_they_share_once(model):
    scores, work = computed(model, lambda: model.score([[5], [6], [7]], context=DOC))
    assert work == len(model.tokenize(DOC))
    assert len({score.logprob for score in scores}) == 3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["gpt2_folder", "llama_folder"])
def test_a_token_has_the_same_bits_generated_scored_or_tried(name, dtype, request):
    folder, draw = request.getfixturevalue(name), random.Random(f"{name} {dtype}")
    with (
        kvfork.load(folder, dtype=dtype, threads=1) as writer,
        kvfork.load(folder, dtype=dtype, threads=2) as model,
    ):
        for seed in range(6):
            prompt = writer.tokenize(DOC)[: draw.choice([1, 15, 16, 17, 130, 300])]
            made = writer.generate(prompt, temperature=1.5, seed=seed, top_logprobs=3, **BRIEF)
            ids, last = made.token_ids, len(prompt) - 1
            for cold in (True, False):
                if cold:
                    model.clear_cache()
                score = model.score(ids, context=prompt, top_logprobs=3)
                assert (bits(score), score.top_logprobs) == (bits(made), made.top_logprobs)

                if cold:
                    model.clear_cache()
                others = draw.sample(range(model.vocab_size), draw.randrange(20))
                tried = model.branch(
                    prompt + ids, {last + i: [t, *others] for i, t in enumerate(ids)}
                )
                own = tried.index[:, 1] == 0
                assert tried.logprob[own].tolist() == made.logprobs
                after = tried.next_logprobs(own, ids[1:])
                assert after.diagonal().tolist() == made.logprobs[1:]
                assert model.branch(prompt, {last: [ids]}).logprob == np.float32(score.logprob)


def test_top_logprobs_are_raw_whatever_the_sampling(model):
    expected = model.score([5], context="The sea is", top_logprobs=4).top_logprobs
    assert [len(top) for top in expected] == [4]
    for settings in [{}, {"temperature": 1.5, "top_p": 0.2}]:
        made = model.generate("The sea is", max_new_tokens=1, top_logprobs=4, **settings)
        assert made.top_logprobs == expected


def test_a_text_is_greedy_only_if_every_token_is(model):
    ids = model.generate("The sea is", **BRIEF).token_ids
    scores = model.score([ids, [*ids[:-1], (ids[-1] + 1) % 256]], context="The sea is")
    assert [score.is_greedy for score in scores] == [True, False]


@pytest.mark.parametrize("bos", [False, True])
@pytest.mark.parametrize(("window", "stride"), [(8, None), (8, 8), (8, 1), (5, 3), (1, 1), (64, 9)])
def test_windows_score_each_token_once_and_bos_opens_each(model, window, stride, bos):
    ids = model.tokenize(DOC, bos=False)[:30]
    opening = model.tokenize("", bos=True) if bos else []
    step = stride or window // 2
    # Each token is predicted in the first window that reaches it.
    starts = [
        next(s for s in range(0, 99, step) if len(opening) + i - s <= window) for i in range(30)
    ]
    expected = model.score(
        [[token] for token in ids], context=[opening + ids[s:i] for i, s in enumerate(starts)]
    )
    score = model.score(ids, window=window, stride=stride, bos=bos)
    assert score.logprobs == [each.logprobs[0] for each in expected]
    later = model.score(ids[20:], context=ids[:20], window=window, stride=stride, bos=bos)
    assert later.logprobs == score.logprobs[20:]


def test_a_prefix_opens_each_window(model):
    prefix, ids = model.prefix("The old ferry"), list(range(40, 49))
    windowed = model.score(ids, prefix=prefix, window=4, stride=4)
    first, second = model.score([ids[:5], ids[4:]], prefix=prefix)
    assert windowed.logprobs == first.logprobs + second.logprobs[1:]


def test_a_text_past_the_context_needs_windows(gpt2):
    ids = (gpt2.tokenize(DOC) * 3)[: gpt2.context_length + 2]
    with pytest.raises(kvfork.ContextOverflow, match="Row 1: .*1026 tokens.*1024.*window="):
        gpt2.score([[1, 2], ids])
    assert gpt2.stats().computed_tokens == 0
    assert gpt2.score(ids, window=1024).logprobs[:-1] == gpt2.score(ids[:-1]).logprobs


def test_truncating_drops_the_contexts_oldest_tokens_but_not_bos(tmp_path):
    with kvfork.load(tiny_models.write_llama(tmp_path, max_position_embeddings=64)) as model:
        bos, *context = model.tokenize(DOC)
        score = model.score(" It snowed.", context=DOC, truncate="left")
        kept = 64 - len(score.token_ids)
        assert score.truncated_tokens == len(context) - kept
        assert bits(score) == bits(model.score(score.token_ids, context=[bos, *context[-kept:]]))
        for given in ("Hi.", None):
            with pytest.raises(kvfork.ContextOverflow, match="cannot help.*window="):
                model.score(DOC, context=given, truncate="left")


def test_a_bad_row_can_carry_its_error_while_the_others_run(gpt2):
    scores = gpt2.score(["The sea", [10**6], None, DOC * 2, "The sea"], errors="return")
    assert scores[0] == scores[4] == gpt2.score("The sea")
    kinds = [kvfork.InputError, kvfork.InputError, kvfork.ContextOverflow]
    assert [type(score.error) for score in scores[1:4]] == kinds
    assert all(math.isnan(score.logprob) for score in scores[1:4])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context": ["a", "b", "c"]}, "context has 3 values, but the call has 2 rows"),
        ({"context": ["a", 1.5]}, "Row 1: the context is 1.5"),
        ({"prefix": "a"}, "prefix is 'a', but must be a Prefix"),
        ({"stride": 4}, "stride is given without window"),
        ({"window": 4, "stride": 5}, "stride is 5, but must be a whole number from 1 to 4"),
        ({"window": 0}, "window is 0"),
        ({"window": 1025}, "window is 1025, but the model's context holds 1024"),
        ({"top_logprobs": -1}, "top_logprobs is -1"),
        ({"top_logprobs": 10**6}, "top_logprobs"),
        ({"truncate": "right"}, "truncate is 'right'"),
        ({"errors": "ignore"}, "errors is 'ignore'"),
    ],
)
def test_bad_arguments_are_named(gpt2, arguments, message):
    with pytest.raises(kvfork.InputError, match=message):
        gpt2.score([" The sea", "is cold"], **arguments)


def test_the_first_token_after_imported_keys_has_no_score(gpt2):
    ids = gpt2.tokenize("The old ferry crossed the river")
    imported = gpt2.import_prefix(gpt2.prefix(ids[:2]).past_key_values())
    expected = gpt2.score(ids).logprobs[3:]
    assert gpt2.score(ids[2:], prefix=imported).logprobs == [math.nan, *expected]
    assert gpt2.score(ids[2:3], prefix=imported).logprobs == [math.nan]
    assert gpt2.score(ids[3:], context=ids[2:3], prefix=imported).logprobs == expected


def test_logits_take_bounded_memory_however_long_the_text(tmp_path):
    tokens, vocabulary = 2000, 50_000
    folder = tiny_models.write_gpt2(
        tmp_path, tokenizer=False, n_positions=tokens, vocab_size=vocabulary
    )
    growth = run_python(
        """
        import pathlib, re, resource
        def peak():
            if sys.platform == "darwin":
                return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            # On Linux that figure starts at the parent's, which could hide any growth.
            status = pathlib.Path("/proc/self/status").read_text()
            return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", status)[1])
        model = kvfork.load(sys.argv[1], threads=2)
        before = peak()
        ids = list(range(int(sys.argv[2])))
        model.score(ids, top_logprobs=5)
        model.branch(ids[:100], 20).next_top(5)
        print(peak() - before)
        """,
        folder,
        tokens,
    )
    assert growth < 4 * tokens * vocabulary / 8
