"""How far each dtype's next-token distributions are from float32's."""

from collections.abc import Iterator

import numpy as np

import kvfork
from bench.harness import SMOLLM2, Harness, WrongWork
from bench.report import Figure
from bench.shapes import GPT2


def accuracy_part(harness: Harness) -> Iterator[Figure]:
    yield from _divergences(harness, SMOLLM2, 768, {"bfloat16": 0.0002, "int8": 0.003})
    gpt2 = harness.model_source(GPT2)
    yield from _divergences(harness, gpt2, 1024, {"bfloat16": None, "int8": None})


def _divergences(
    harness: Harness, source: str, tokens: int, targets: dict[str, float | None]
) -> Iterator[Figure]:
    exact = _logprobs(harness, source, "float32", tokens)
    for dtype, target in targets.items():
        rounded = _logprobs(harness, source, dtype, tokens)
        divergence = (np.exp(exact) * (exact - rounded)).sum(axis=1).mean()
        same = (exact.argmax(axis=1) == rounded.argmax(axis=1)).mean()
        what = f"{source.partition('/')[2]}, {dtype}: mean KL from float32"
        basis = f"{tokens:,} tokens of {harness.text.name}; the same likeliest token at {same:.1%}"
        yield Figure("accuracy", what, float(divergence), target, "{:.5f}", basis)


def _logprobs(harness: Harness, source: str, dtype: str, tokens: int) -> np.ndarray:
    """[tokens - 1, vocab]: after each token of the text but the first."""
    with kvfork.load(source, dtype=dtype, threads=harness.threads) as model:
        ids = model.tokenize(harness.text.read_text(encoding="utf-8"))[:tokens]
        if len(ids) < tokens:
            raise WrongWork(f"{harness.text} has {len(ids)} tokens, and --text needs {tokens}.")
        branches = model.branch(ids, [[token] for token in ids[1:]], progress=False)
        return branches.next_logprobs().astype(np.float64)
