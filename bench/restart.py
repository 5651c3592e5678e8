"""What a store saves a new process."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.harness import Harness, WrongWork, generate, in_new_process, read
from bench.limit import ELEMENT_BYTES
from bench.report import Figure
from bench.shapes import LLAMA_1B
from bench.workloads import DOCUMENT_TOKENS, Generating

_QUESTION = Generating([16], [1], DOCUMENT_TOKENS)


def restart_part(harness: Harness) -> Iterator[Figure]:
    harness.model_source(LLAMA_1B)
    # Beside the models, because the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=harness.models_folder) as scratch:
        store = Path(scratch, "store")
        _, expected = _start(harness, store, cached=0)
        # The cold start has no store, so that the cost of saving does not count in our favour.
        runs = [_start(harness, None, cached=0)]
        runs += [_start(harness, store, DOCUMENT_TOKENS) for _ in range(harness.repeats)]
        stored = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    if any(answer != expected for _, answer in runs):
        raise WrongWork("The answer changed from one process to the next.")

    cold, *restarts = (seconds for seconds, _ in runs)
    yield Figure(
        "restart",
        "process start to first token, as a share of a cold start",
        min(restarts) / cold,
        0.15,
        "{:.1%}",
        f"{min(restarts):.2f} s and {cold:.2f} s, with the files in the system's cache",
    )
    keys_and_values = DOCUMENT_TOKENS * LLAMA_1B.keys_and_values * ELEMENT_BYTES["bfloat16"]
    yield Figure(
        "restart",
        "the stored file over its keys and values",
        stored / keys_and_values,
        1.3,
        "{:.2f}",
        f"{stored / 1e6:.0f} MB and {keys_and_values / 1e6:.0f} MB",
    )


def _start(harness: Harness, store: Path | None, cached: int) -> tuple[float, object]:
    start = time.monotonic()  # One clock for every process.
    end, answer = in_new_process(_first_token, harness, store, cached)
    return end - start, answer


def _first_token(harness: Harness, store: Path | None, cached: int) -> tuple[float, object]:
    with harness.load(LLAMA_1B, store=store) as model:
        (answer,) = generate(model, _QUESTION, read(model, DOCUMENT_TOKENS, cached))
        return time.monotonic(), (list(answer.token_ids), list(answer.logprobs))
