"""Peak memory, loading included. Each figure comes from a process of its own."""

import time
from collections.abc import Iterator
from pathlib import Path

from bench import workloads
from bench.harness import (
    Harness,
    branch,
    generate,
    in_new_process,
    peak_memory,
    random_text,
    read,
)
from bench.report import Figure
from bench.shapes import GPT2, LLAMA_1B, LLAMA_3B, Shape

_MEGABYTES = "{:,.0f} MB"


def memory_part(harness: Harness) -> Iterator[Figure]:
    weights = _weight_bytes(harness, LLAMA_1B)
    peak, cache = in_new_process(_read_and_ask, harness, LLAMA_1B)
    what = "llama-1b, `read` and `ask16`: peak beyond weights and cache"
    basis = _basis(peak, weights, cache)
    yield Figure("memory", what, (peak - weights - cache) / 1e6, 400, _MEGABYTES, basis)

    weights = _weight_bytes(harness, LLAMA_3B)
    peak, cache = in_new_process(_read_and_ask, harness, LLAMA_3B)
    what = "llama-3b, `read` and `ask16`: peak"
    yield Figure("memory", what, peak / 1e6, 8000, _MEGABYTES, _basis(peak, weights, cache))

    seconds, peak, weights = in_new_process(_load, harness, "int8")
    what = "llama-1b, loading as int8: peak beyond the quantised weights"
    basis = f"peak {peak / 1e6:,.0f}, weights {weights / 1e6:,.0f} MB"
    yield Figure("memory", what, (peak - weights) / 1e6, 200, _MEGABYTES, basis)

    plain, _, _ = in_new_process(_load, harness, "bfloat16")
    what = "llama-1b: the time to load as int8 over that as bfloat16"
    basis = f"{seconds:.2f} s and {plain:.2f} s, with the file in the system's cache"
    yield Figure("memory", what, seconds / plain, 2, "{:.2f}", basis)


def branch_memory_part(harness: Harness) -> Iterator[Figure]:
    peak = in_new_process(_branch_widely, harness)
    what = "gpt2, 16 candidates at each of 1,000 positions: peak"
    yield Figure("branch-memory", what, peak / 1e6, 2000, _MEGABYTES, "float32, `next_top(5)`")

    weights = _weight_bytes(harness, LLAMA_1B)
    peak, cache = in_new_process(_score_long_text, harness)
    what = "llama-1b, scoring 8,000 tokens: peak beyond weights and cache"
    basis = _basis(peak, weights, cache)
    yield Figure("branch-memory", what, (peak - weights - cache) / 1e6, 200, _MEGABYTES, basis)


def _read_and_ask(harness: Harness, shape: Shape) -> tuple[int, int]:
    with harness.load(shape) as model, read(model, workloads.DOCUMENT_TOKENS) as document:
        generate(model, workloads.ask(16), document)
        return peak_memory(), model.stats().kv_bytes


def _load(harness: Harness, dtype: str) -> tuple[float, int, int]:
    """The seconds, the peak, and the bytes of the weights in memory."""
    times = []
    for _ in range(2):  # The first brings the file into the system's cache.
        start = time.perf_counter()
        with harness.load(LLAMA_1B, dtype) as model:
            times.append(time.perf_counter() - start)
            weights = model.info().weight_bytes
    return min(times), peak_memory(), weights


def _branch_widely(harness: Harness) -> int:
    with harness.load(GPT2, "float32") as model:
        branch(model, workloads.Branching(positions=1000, candidates=16), top=5)
        return peak_memory()


def _score_long_text(harness: Harness) -> tuple[int, int]:
    with harness.load(LLAMA_1B) as model:
        model.score(random_text(8000, model.vocab_size), progress=False)
        return peak_memory(), model.stats().kv_bytes


def _weight_bytes(harness: Harness, shape: Shape) -> int:
    """The checkpoint's size, so that whatever packing adds counts against the engine."""
    return Path(harness.model_source(shape), "model.safetensors").stat().st_size


def _basis(peak: int, weights: int, cache: int) -> str:
    return f"peak {peak / 1e6:,.0f}, weights {weights / 1e6:,.0f}, cache {cache / 1e6:,.0f} MB"
