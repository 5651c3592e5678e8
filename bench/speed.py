"""The parts that are set against the limit."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import kvfork
from bench import workloads
from bench.harness import (
    Harness,
    WrongWork,
    branch,
    generate,
    in_new_process,
    peak_memory,
    read,
    timed,
)
from bench.machine import measure_machine
from bench.report import Figure, ShareLost, Timing
from bench.scaling import SLACK
from bench.shapes import GEMMA3, GPT2, LLAMA_1B, LLAMA_SMALL, MOE, QWEN3_5, Shape, cut

_GPT2_PARTS = {"batch": (generate, workloads.BATCH), "branch": (branch, workloads.BRANCH)}
# Each keeps its family's heads and their grouping. A document needs an id for each of its tokens.
_SMALL_FAMILIES = (
    cut(GEMMA3, "small", hidden=256, mlp=1024, vocab=65536),
    cut(QWEN3_5, "small", hidden=256, mlp=1024, vocab=65536, heads=4, kv_heads=1, delta_heads=4),
    cut(MOE, "small", hidden=512, vocab=65536, heads=8, kv_heads=4),
)


def document_parts(harness: Harness, parts: Collection[str]) -> Iterator[Timing]:
    """`read` and the `ask` parts, which share a model and a document."""
    for dtype in ("bfloat16", "int8"):
        yield from _read_and_ask(harness, parts, LLAMA_1B, dtype, workloads.DOCUMENT_TOKENS)


def batch_part(harness: Harness) -> Iterator[Timing]:
    return (_on_gpt2(harness, "batch", dtype) for dtype in ("float32", "bfloat16"))


def branch_part(harness: Harness) -> Iterator[Timing]:
    return (_on_gpt2(harness, "branch", dtype) for dtype in ("float32", "bfloat16"))


def avx2_part(harness: Harness) -> Iterator[Timing]:
    if "avx2" not in kvfork.system_info().supported_isas:
        return
    with patch.dict(os.environ, KVFORK_ISA="avx2"):
        machine = measure_machine(harness.tools, harness.threads, "vfmadd256")
        timings = [in_new_process(_on_gpt2, harness, part, "float32") for part in _GPT2_PARTS]
        machine = machine.at_its_best(measure_machine(harness.tools, harness.threads, "vfmadd256"))
    if machine.isa != "avx2":
        raise WrongWork(f"The code path was {machine.isa}, not avx2.")
    for timing in timings:
        yield replace(timing, part=f"avx2 {timing.part}", target=0.7, own_ceilings=machine.ceilings)


def long_part(harness: Harness) -> Iterator[ShareLost]:
    parts = ("read", "ask1", "ask16")
    usual, long = (
        list(_read_and_ask(harness, parts, LLAMA_SMALL, "bfloat16", tokens))
        for tokens in (workloads.DOCUMENT_TOKENS, workloads.LONG_TOKENS)
    )
    return _shares_lost("long", usual, long)


def families_part(harness: Harness) -> Iterator[ShareLost | Figure]:
    for shape in _SMALL_FAMILIES:
        harness.model_source(shape)  # Writing it must not count in a peak.
        (usual, low, small), (long, high, large) = (
            in_new_process(_time_and_weigh, harness, shape, tokens)
            for tokens in (workloads.DOCUMENT_TOKENS, workloads.LONG_TOKENS)
        )
        yield from _shares_lost("families", usual, long)
        what = f"{shape.name}: growth of peak memory over the prefix's, 5,000 to 50,000 tokens"
        basis = f"peaks of {low / 1e6:,.0f} and {high / 1e6:,.0f} MB,"
        basis += f" prefixes of {small / 1e6:,.0f} and {large / 1e6:,.0f} MB"
        yield Figure("families", what, (high - low) / (large - small), SLACK, "{:.2f}", basis)


def _shares_lost(part: str, usual: list[Timing], long: list[Timing]) -> Iterator[ShareLost]:
    for before, after in zip(usual, long, strict=True):
        what = f"{before.shape.name}, `{before.part}`: points of share lost, 5,000 to 50,000 tokens"
        yield ShareLost(part, what, before, after, 15)


def _time_and_weigh(harness: Harness, shape: Shape, tokens: int) -> tuple[list[Timing], int, int]:
    """The timings, the peak, and the bytes of the document."""
    sizes: list[int] = []
    timings = _read_and_ask(
        harness, ("read", "ask16"), shape, "bfloat16", tokens, lambda d: sizes.append(d.nbytes)
    )
    return list(timings), peak_memory(), sizes[0]


def _read_and_ask(
    harness: Harness,
    parts: Collection[str],
    shape: Shape,
    dtype: str,
    tokens: int,
    once_read: Callable[[kvfork.Prefix], None] = lambda document: None,
) -> Iterator[Timing]:
    with harness.load(shape, dtype) as model:
        held = []

        def time_reading() -> float:
            while held:
                held.pop().release()
            return timed(model, lambda: held.append(read(model, tokens)))

        repeats = harness.repeats if "read" in parts and tokens < workloads.LONG_TOKENS else 1
        seconds = min(time_reading() for _ in range(repeats))
        once_read(held[0])
        if "read" in parts:
            yield Timing("read", shape, dtype, list(workloads.Reading(tokens).steps()), seconds)

        for part, questions in workloads.ASKS.items():
            if part in parts:
                work = replace(questions, prefix_tokens=tokens)
                seconds = harness.fastest(model, partial(generate, model, work, held[0]))
                yield Timing(part, shape, dtype, list(work.steps()), seconds)


def _on_gpt2(harness: Harness, part: str, dtype: str) -> Timing:
    perform, work = _GPT2_PARTS[part]
    with harness.load(GPT2, dtype) as model:
        seconds = harness.fastest(model, partial(perform, model, work))
    return Timing(part, GPT2, dtype, list(work.steps()), seconds)
