"""The rows of the table, and their token ids."""

from collections.abc import Iterator
from dataclasses import dataclass

from bench import workloads
from bench.harness import random_texts
from bench.peers.engines import ENGINES, OURS
from bench.peers.job import Branch, Compare, Generate, Read, Search, Task
from bench.shapes import FAMILIES, GPT2, LLAMA_1B, LLAMA_SLICE, Shape, cut
from bench.workloads import Branching, Generating, Reading, Scoring, Searching

Work = Reading | Generating | Branching | Scoring | Searching


@dataclass(frozen=True)
class Parts:
    """Parts that share a model and, if one of them reads it, a document."""

    shape: Shape
    works: dict[str, Work]

    def tasks(self) -> dict[str, Task]:
        # No id occurs twice, so a part finds nothing of an earlier one in a cache. Only the
        # warm-up uses id 0.
        lengths = [length for work in self.works.values() for length in _lengths(work)]
        texts = ([1 + id_ for id_ in ids] for ids in random_texts(lengths, self.shape.vocab - 1))
        return {part: _task(work, texts) for part, work in self.works.items()}


@dataclass(frozen=True)
class Group:
    dtypes: tuple[str, ...]
    measured: Parts
    probe: Parts
    engines: tuple[str, ...] = tuple(ENGINES)


def groups(smoke: bool) -> list[Group]:
    """With `smoke`, everything is far too small to measure, and only shows that it runs."""
    if smoke:
        ask = {f"ask{rows}": Generating([3] * rows, [3] * rows, 100) for rows in (1, 16, 64)}
        document = slice_of_document = Parts(LLAMA_SLICE, {"read": Reading(100), **ask})
        batch = slice_of_batch = Parts(GPT2, {"batch": Generating(range(2, 18), [2, 4] * 8)})
        branch = slice_of_branch = Parts(GPT2, {"branch": Branching(18, 16)})
        pairs = few_pairs = Parts(GPT2, {"pairs": workloads.pairs(18)})
        beams = few_beams = Parts(GPT2, {"beams": Searching(range(2, 18), 2, 3)})
    else:
        works = {"read": workloads.READ, **workloads.ASKS}
        document, slice_of_document = Parts(LLAMA_1B, works), Parts(LLAMA_SLICE, works)
        batch = Parts(GPT2, {"batch": workloads.BATCH})
        few = Generating(workloads.BATCH.prompt_tokens[:10], workloads.BATCH.new_tokens[:10])
        slice_of_batch = Parts(GPT2, {"batch": few})
        branch = Parts(GPT2, {"branch": workloads.BRANCH})
        slice_of_branch = Parts(GPT2, {"branch": Branching(workloads.BRANCH.positions, 2)})
        pairs, few_pairs = (
            Parts(GPT2, {"pairs": x}) for x in (workloads.PAIRS, workloads.pairs(270))
        )
        beams = few_beams = Parts(GPT2, {"beams": workloads.BEAMS})
    return [
        Group(("bfloat16", "int8"), document, slice_of_document),
        Group(("float32", "bfloat16"), batch, slice_of_batch),
        Group(("float32", "bfloat16"), branch, slice_of_branch),
        Group(("float32",), pairs, few_pairs, (OURS, "transformers")),
        Group(("float32",), beams, few_beams, (OURS, "transformers")),
        *(_family(shape, document.works, smoke) for shape in FAMILIES),
        Group(("Q4_K_M",), document, slice_of_document, (OURS, "llama.cpp")),
    ]


def _family(shape: Shape, works: dict[str, Work], smoke: bool) -> Group:
    """The names of its parts begin with the model's."""
    named = {f"{shape.name} {part}": works[part] for part in ("read", "ask1", "ask16")}
    if smoke:
        shape = probe = cut(shape, "tiny", hidden=64, mlp=64, vocab=512, window=shape.window // 16)
    else:  # The settings concern attention and the cache, so the rest can be small.
        probe = cut(shape, "slice", mlp=512, vocab=LLAMA_SLICE.vocab)
    return Group(("bfloat16",), Parts(shape, named), Parts(probe, named), (OURS, "llama.cpp"))


def _lengths(work: Work) -> list[int]:
    if isinstance(work, Reading):
        return [work.tokens]
    if isinstance(work, Generating | Searching):
        return list(work.prompt_tokens)
    if isinstance(work, Scoring):
        parts = zip(work.lengths, work.common, strict=True)
        return [n for length, common in parts for n in (common, length - common, length - common)]
    return [work.positions] + [work.candidates] * work.positions


def _task(work: Work, texts: Iterator[list[int]]) -> Task:
    first, *rest = (next(texts) for _ in _lengths(work))
    if isinstance(work, Reading):
        return Read(first)
    if isinstance(work, Generating):
        return Generate([first, *rest], list(work.new_tokens))
    if isinstance(work, Searching):
        return Search([first, *rest], work.beams, work.new_tokens)
    if isinstance(work, Scoring):
        parts = zip([first, *rest][::3], rest[::3], rest[1::3], strict=True)
        return Compare([(start + one, start + other) for start, one, other in parts])
    return Branch(first, rest)
