"""What the parts share: models, inputs, a clock, and processes of their own."""

import multiprocessing
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import kvfork
from bench.random_model import random_model
from bench.shapes import GPT2, Shape
from bench.workloads import Branching, Generating

Result = TypeVar("Result")

SMOLLM2 = "HuggingFaceTB/SmolLM2-360M-Instruct"
CONTRACT = Path(__file__).parents[1] / "examples/contract.txt"


class WrongWork(Exception):
    """A part did other work than it claims to time."""


@dataclass(frozen=True)
class Harness:
    models_folder: Path
    threads: int
    repeats: int
    tools: Path
    text: Path = CONTRACT  # For measuring accuracy.

    def model_source(self, shape: Shape) -> str:
        return model_source(shape, self.models_folder)

    def load(self, shape: Shape, dtype: str = "bfloat16", **options: Any) -> kvfork.Model:
        return kvfork.load(self.model_source(shape), dtype=dtype, threads=self.threads, **options)

    def fastest(self, model: kvfork.Model, work: Callable[[], object]) -> float:
        return min(timed(model, work) for _ in range(self.repeats))


def model_source(shape: Shape, models_folder: Path) -> str:
    """A model id or a folder, ready to load."""
    return "openai-community/gpt2" if shape == GPT2 else str(random_model(shape, models_folder))


def timed(model: kvfork.Model, work: Callable[[], object]) -> float:
    """The seconds that `work` takes with nothing in the cache but the held prefixes."""
    model.clear_cache()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(
    model: kvfork.Model, first: Callable[[], object], second: Callable[[], object], turns: int
) -> tuple[float, float]:
    """The fastest time of each. Taking turns puts a drift in the machine's speed on both."""
    times = [(timed(model, first), timed(model, second)) for _ in range(turns)]
    return min(pair[0] for pair in times), min(pair[1] for pair in times)


def random_texts(lengths: Sequence[int], vocab: int, seed: int = 0) -> list[list[int]]:
    """No id occurs twice, so the texts share no prefix by chance."""
    ids = iter(np.random.default_rng(seed).choice(vocab, sum(lengths), replace=False).tolist())
    return [list(islice(ids, length)) for length in lengths]


def random_text(length: int, vocab: int) -> list[int]:
    return random_texts([length], vocab, seed=1)[0]


def read(model: kvfork.Model, tokens: int, cached: int = 0) -> kvfork.Prefix:
    """Holds a document, of which exactly `cached` tokens must need no computing."""
    document = model.prefix(random_text(tokens, model.vocab_size), progress=False)
    if document.cached_tokens != cached:
        raise WrongWork(f"{document.cached_tokens} tokens came from the cache, not {cached}.")
    return document


def generate(
    model: kvfork.Model, work: Generating, prefix: kvfork.Prefix | None = None, **settings: Any
) -> list[kvfork.Generation]:
    results = model.generate(
        random_texts(work.prompt_tokens, model.vocab_size),
        prefix=prefix,
        max_new_tokens=list(work.new_tokens),
        ignore_eos=True,
        draft=False,
        progress=False,
        **settings,
    )
    if [len(result.token_ids) for result in results] != list(work.new_tokens):
        raise WrongWork("A row did not generate its full count.")
    if any(result.cached_tokens != work.prefix_tokens for result in results):
        raise WrongWork("A row took more or less from the cache than its prefix.")
    return results


def branch(model: kvfork.Model, work: Branching, top: int = 1) -> None:
    text = random_text(work.positions, model.vocab_size)
    candidates = random_texts([work.candidates] * work.positions, model.vocab_size)
    ids, _ = model.branch(text, candidates, progress=False).next_top(top)
    if ids.shape != (work.positions * work.candidates, top):
        raise WrongWork("A candidate is missing from the result.")


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    """Calls a module-level function in a fresh interpreter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def peak_memory() -> int:
    """The most bytes that this process has had resident, mapped files included."""
    # getrusage() would count the memory of the process that started this one.
    kibibytes = re.findall(r"^VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text(), re.M)
    return 1024 * int(kibibytes[0])
