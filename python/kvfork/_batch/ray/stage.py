"""Runs a job on a Ray dataset: numbers the rows, sorts them by their start, and sorts them back."""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
import ray

from kvfork._batch import runner
from kvfork._batch.jobs import Job
from kvfork._batch.ray.cluster import connect
from kvfork._batch.ray.plan import make_plan
from kvfork._batch.ray.pool import BATCHES_A_WINDOW, Pool
from kvfork._input.arguments import as_count, plain
from kvfork._report.progress import ProgressBar
from kvfork.errors import Error, InputError
from kvfork.loading import load as load_model
from kvfork.model import Model

_NUMBER, _KEY, _ERROR = "kvfork_row_number", "kvfork_sort_key", "error"
_KEY_CHARACTERS = 1024


@dataclass(frozen=True)
class Stage:
    columns: Mapping[str, str]
    """The column of each of the job's fields, in the order in which the model sees them."""
    results: Mapping[str, pa.DataType]
    """Stated, so that a block in which every row failed has the types of any other."""
    prepare: Callable[[Model], Job]
    """Called once in each worker."""

    def apply(
        self,
        dataset: ray.data.Dataset,
        model: object,
        load: Mapping[str, Any] | None,
        workers: int | None,
        threads: int | None,
        batch_size: int,
    ) -> ray.data.Dataset:
        as_count("batch_size", batch_size, least=1)
        arguments = {"progress": False, **(load or {}), "model": model}
        if "threads" in arguments:
            raise InputError("give threads to the stage, not in load, so that Ray reserves them")
        connect()
        plan = make_plan(workers, threads, arguments)
        numbered, rows = self._numbered(dataset)
        if rows == 0:
            return dataset
        # More blocks would even out the work, but a sort costs their square.
        wanted = min(math.ceil(rows / batch_size), BATCHES_A_WINDOW * plan.workers)
        count = min(max(wanted, plan.workers, len(numbered)), rows)
        # Ray Data's steps come before and after the pool, which holds the cores that they need.
        blocks = _dataset(numbered).sort(_KEY).repartition(count).to_arrow_refs()
        pool = Pool(
            replace(plan, workers=min(plan.workers, rows)),
            partial(load_model, **arguments),
            lambda loaded: partial(self._run_block, self.prepare(loaded), batch_size),
            logging.getLogger("kvfork").warning,
        )
        results, done = [], 0
        with closing(pool), ProgressBar(dataset.context.enable_progress_bars, "Rows", "") as bar:
            for _, table in pool.run(iter(blocks), 1, key=lambda _: 0):
                results.append(ray.put(table))  # Here, it outlasts the worker's machine.
                bar.update(done := done + table.num_rows, rows)
        joined = list(map(ray.remote(_join).remote, blocks, results))
        return _dataset(joined).sort(_NUMBER).drop_columns([_NUMBER]).materialize()

    def _numbered(self, dataset: ray.data.Dataset) -> tuple[list[Any], int]:
        """The blocks, with each row's number and sort key, and how many rows they have."""
        dataset.context.execution_options.preserve_order = True
        blocks = dataset.to_arrow_refs()
        measure, number = ray.remote(_measure), ray.remote(_number)
        shapes = ray.get([measure.remote(block) for block in blocks])
        starts = [0, *accumulate(rows for rows, _ in shapes)]
        numbered = []
        for block, start, (rows, names) in zip(blocks, starts, shapes, strict=False):
            if rows:
                self._check_columns(names)
                numbered.append(number.remote(block, start, list(self.columns.values())))
        return numbered, starts[-1]

    def _check_columns(self, names: list[str]) -> None:
        for name in self.columns.values():
            if name not in names:
                raise InputError(f"the dataset has no column {name!r}; it has {names}")
        for name in (*self.results, _ERROR):
            if name in names:
                raise InputError(
                    f"the dataset's column {name!r} has the name of a result; rename or drop it"
                )

    def _run_block(self, job: Job, batch_size: int, reference: Any) -> pa.Table:
        """The columns of results. An empty cell is a field that its row does not have."""
        rows = (
            {field: x for field, x in zip(self.columns, cells, strict=True) if x not in (None, [])}
            for cells in _cells(ray.get(reference), self.columns.values())
        )
        records = [
            {_ERROR: str(result)} if isinstance(result, Error) else result[0]
            # One document at a time, as several may not fit the memory.
            for _, group in groupby(rows, key=lambda row: row.get("document"))
            for _, result in runner.run(lambda row: job(**row), group, batch_size)
        ]
        return pa.Table.from_pylist(records, pa.schema({**self.results, _ERROR: pa.string()}))


def _dataset(blocks: list[Any]) -> ray.data.Dataset:
    dataset = ray.data.from_arrow_refs(blocks)
    dataset.context.execution_options.preserve_order = True
    return dataset


def _cells(block: pa.Table, columns: Iterable[str]) -> Iterable[tuple[Any, ...]]:
    for part in block.to_batches(max_chunksize=64):  # As Python objects, a block may be vast.
        yield from zip(*(map(plain, part[name].to_pylist()) for name in columns), strict=True)


def _measure(block: pa.Table) -> tuple[int, list[str]]:
    return block.num_rows, block.column_names


def _number(block: pa.Table, start: int, columns: list[str]) -> pa.Table:
    keys = ["".join(map(_sort_key, cells)) for cells in _cells(block, columns)]
    block = block.append_column(_KEY, pa.array(keys, pa.large_string()))
    return block.append_column(_NUMBER, pa.array(range(start, start + len(keys)), pa.int64()))


def _sort_key(cell: object) -> str:
    """Of bounded size. Texts that start alike sort near each other, and equal ones side by side."""
    text = str(cell)
    return text[:_KEY_CHARACTERS] + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _join(block: pa.Table, results: pa.Table) -> pa.Table:
    for field, column in zip(results.schema, results.columns, strict=True):
        block = block.append_column(field, column)
    return block.drop_columns([_KEY])
