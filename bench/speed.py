"""The parts that are set against the limit."""

from collections.abc import Collection, Iterator
from functools import partial

from bench import workloads
from bench.harness import Harness, branch, generate, read, timed
from bench.report import Timing
from bench.shapes import GPT2, LLAMA_1B

ASK_PARTS = {f"ask{count}": workloads.ask(count) for count in (1, 16, 64)}
DTYPES = ("float32", "bfloat16")


def document_parts(harness: Harness, parts: Collection[str]) -> Iterator[Timing]:
    """`read` and the `ask` parts, which share a model and a document."""
    with harness.load(LLAMA_1B) as model:
        held = []

        def time_reading() -> float:
            while held:
                held.pop().release()
            return timed(model, lambda: held.append(read(model, workloads.READ.tokens)))

        seconds = min(time_reading() for _ in range(harness.repeats if "read" in parts else 1))
        if "read" in parts:
            yield Timing("read", LLAMA_1B, "bfloat16", list(workloads.READ.steps()), seconds)

        for part, work in ASK_PARTS.items():
            if part in parts:
                seconds = harness.fastest(model, partial(generate, model, work, held[0]))
                yield Timing(part, LLAMA_1B, "bfloat16", list(work.steps()), seconds)


def batch_part(harness: Harness) -> Iterator[Timing]:
    for dtype in DTYPES:
        with harness.load(GPT2, dtype) as model:
            seconds = harness.fastest(model, partial(generate, model, workloads.BATCH))
        yield Timing("batch", GPT2, dtype, list(workloads.BATCH.steps()), seconds)


def branch_part(harness: Harness) -> Iterator[Timing]:
    for dtype in DTYPES:
        with harness.load(GPT2, dtype) as model:
            seconds = harness.fastest(model, partial(branch, model, workloads.BRANCH))
        yield Timing("branch", GPT2, dtype, list(workloads.BRANCH.steps()), seconds)
