"""What the cache keeps of rows that have ended, and what goes back to the system."""

import os
from pathlib import Path

import pytest
import tiny_models

import kvfork

GB = 10**9
ROW_TOKENS = 33  # A page, of 17 MB here.
ROWS = 75


@pytest.fixture(scope="module")
def wide_folder(tmp_path_factory):
    """Its keys and values are vast, and its weights and its work small."""
    heads = {"num_attention_heads": 64, "num_key_value_heads": 64, "head_dim": 128}
    folder = tmp_path_factory.mktemp("models") / "wide"
    return tiny_models.write_llama(folder, hidden_size=8, num_hidden_layers=8, **heads)


def row(number):
    """They all start alike, as sentences do."""
    return [7, 8] + [20 + number] * (ROW_TOKENS - 2)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_rows_that_were_never_reused_keep_1_gb_which_clearing_gives_back(wide_folder):
    with kvfork.load(wide_folder, threads=2) as model:
        if model.info().memory_budget < 1.2 * GB:
            pytest.skip("the machine's memory is the tighter limit")
        reused = model.score(row(-1))
        model.score(row(-1))
        page = model.stats().kv_bytes
        model.branch(row(-2)[:-1], 1)  # It passes over its text twice, which is no reuse.
        scores = model.score([row(number) for number in range(ROWS)])

        assert ROWS * page > 1.2 * GB
        assert GB - page < model.stats().kv_bytes - page <= GB
        again = model.score(row(-1))
        assert (again.cached_tokens, again.logprob) == (ROW_TOKENS - 1, reused.logprob)
        assert model.score(row(ROWS - 1)).cached_tokens == ROW_TOKENS - 1
        evicted = model.score(row(0))
        assert (evicted.cached_tokens, evicted.logprob) == (2, scores[0].logprob)

        before = resident_bytes()
        model.clear_cache()
        assert before - resident_bytes() > 0.9 * GB
        assert model.score(row(0)).logprob == scores[0].logprob


def test_the_rows_of_one_call_share_a_context_that_is_over_the_limit(tmp_path):
    heads = {"num_attention_heads": 64, "num_key_value_heads": 64, "head_dim": 128}
    folder = tiny_models.write_llama(tmp_path, hidden_size=8, num_hidden_layers=64, **heads)
    context = [20 + number % 50 for number in range(256)]
    with kvfork.load(folder, threads=2) as model:
        if model.info().memory_budget < 1.5 * GB:
            pytest.skip("the machine's memory is the tighter limit")
        model.score([[30]] * 1000, context=context)  # More rows than can run at once.
        stats = model.stats()
    assert stats.computed_tokens == len(context)
    assert 0.9 * GB < stats.kv_bytes <= GB < len(context) * 64 * 2 * 64 * 128 * 4


def test_a_budget_that_was_given_is_used_whole(wide_folder):
    with kvfork.load(wide_folder, threads=2, memory="2GB") as model:
        model.score([row(number) for number in range(ROWS)])
        assert model.stats().kv_bytes > 1.2 * GB
