"""What every stage does: number the rows, sort them by prefix, run them, and sort them back."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa
import ray

import kvfork
from kvfork._batch.ray.cluster import connect
from kvfork._batch.ray.overseer import overseeing
from kvfork._batch.ray.plan import Shares, share_out

if TYPE_CHECKING:
    from ray.data import Dataset

Result: TypeAlias = kvfork.Generation | kvfork.Score | kvfork.Error
# Takes a list of cells for each of a stage's columns, and gives a result for each row.
Run: TypeAlias = Callable[..., Sequence[Result]]

_NUMBER, _KEY, _ERROR = "kvfork_row_number", "kvfork_sort_key", "error"
_KEY_CHARACTERS = 1024
# A worker takes a block at a time. More would even out the work, but a sort costs their square.
_BLOCKS_A_WORKER = 8


@dataclass(frozen=True)
class Stage:
    columns: Sequence[str]
    """Those that it reads, in the order in which the model sees them."""
    results: Mapping[str, pa.DataType]
    """Stated, so that a batch in which every row failed has the types of any other."""
    prepare: Callable[[kvfork.Model], Run]
    """Called once in each actor."""

    def apply(
        self,
        dataset: Dataset,
        load: Mapping[str, Any],
        *,
        workers: int | None,
        threads: int | None,
        batch_size: int,
    ) -> Dataset:
        if not (type(batch_size) is int and batch_size > 0):
            raise kvfork.InputError(f"batch_size must be a whole number from 1 up: {batch_size!r}")
        connect()
        shares = share_out(workers, threads, load)
        workers = shares.workers
        numbered, rows = self._numbered(dataset)
        if rows == 0:
            return dataset
        wanted = min(max(workers, math.ceil(rows / batch_size)), _BLOCKS_A_WORKER * workers)
        blocks = min(max(wanted, numbered.num_blocks()), rows)
        # Every step before the actors ends first, or they would hold the cores that it needs.
        ordered = numbered.sort(_KEY).repartition(blocks).materialize()
        with overseeing() as overseer:
            work = ordered.map_batches(
                _Worker,
                fn_constructor_args=(self, {**load, "threads": shares.threads}, shares, overseer),
                compute=ray.data.ActorPoolStrategy(size=min(workers, rows)),
                **shares.reserved,
                batch_size=min(batch_size, rows // blocks),
                batch_format="pyarrow",
            )
            try:
                done = work.materialize()
            except ray.exceptions.ActorDiedError as error:
                cause = str(error).strip().splitlines()[-1]
                raise kvfork.Error(f"a worker could not start: {cause}") from error
        return done.sort(_NUMBER).drop_columns([_NUMBER]).materialize()

    def _numbered(self, dataset: Dataset) -> tuple[Dataset, int]:
        """The rows with their numbers and sort keys, and how many they are."""
        dataset.context.execution_options.preserve_order = True
        blocks = dataset.to_arrow_refs()
        measure, number = ray.remote(_measure), ray.remote(_number)
        shapes = ray.get([measure.remote(block) for block in blocks])
        starts = [0, *accumulate(rows for rows, _ in shapes)]
        numbered = []
        for block, start, (rows, names) in zip(blocks, starts, shapes, strict=False):
            if rows:
                self._check_columns(names)
                numbered.append(number.remote(block, start, self.columns))
        if numbered:
            dataset = ray.data.from_arrow_refs(numbered)
            dataset.context.execution_options.preserve_order = True
        return dataset, starts[-1]

    def _check_columns(self, names: list[str]) -> None:
        for name in self.columns:
            if name not in names:
                raise kvfork.InputError(f"the dataset has no column {name!r}; it has {names}")
        for name in (*self.results, _ERROR):
            if name in names:
                raise kvfork.InputError(
                    f"the dataset's column {name!r} has the name of a result; rename or drop it"
                )


def _measure(block: pa.Table) -> tuple[int, list[str]]:
    return block.num_rows, block.column_names


def _number(block: pa.Table, start: int, columns: Sequence[str]) -> pa.Table:
    cells = zip(*(block[name].to_pylist() for name in columns), strict=True)
    keys = pa.array(["".join(map(_sort_key, row)) for row in cells], pa.large_string())
    numbers = pa.array(range(start, start + block.num_rows), pa.int64())
    return block.append_column(_NUMBER, numbers).append_column(_KEY, keys)


def _sort_key(cell: object) -> str:
    """Of bounded size. Texts that start alike sort near each other, and equal ones side by side."""
    text = str(cell)
    return text[:_KEY_CHARACTERS] + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


class _Worker:
    def __init__(self, stage: Stage, load: dict[str, Any], shares: Shares, overseer: Any) -> None:
        ray.get(overseer.enrol.remote(ray.get_runtime_context().current_actor))
        self._overseer = overseer
        shares.keep_to()
        self._stage = stage
        self._model = kvfork.load(**load)
        self._run = stage.prepare(self._model)
        # A row with no text checks the settings, which would otherwise fail every batch.
        self._run(*[["a"] for _ in stage.columns[:-1]], [None])

    def __call__(self, batch: pa.Table) -> pa.Table:
        if not ray.get(self._overseer.may_try.remote(batch[_NUMBER][0].as_py())):
            raise kvfork.Error("this batch has killed too many workers")
        results = self._run(*(batch[name].to_pylist() for name in self._stage.columns))
        errors = [each if isinstance(each, kvfork.Error) else each.error for each in results]
        good = [None if error else each for each, error in zip(results, errors, strict=True)]

        batch = batch.drop_columns([_KEY])
        for name, kind in self._stage.results.items():
            cells = [each and getattr(each, name) for each in good]
            batch = batch.append_column(name, pa.array(cells, kind))
        return batch.append_column(_ERROR, pa.array([e and str(e) for e in errors], pa.string()))
