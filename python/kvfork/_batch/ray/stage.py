"""Runs a job on a Ray dataset: numbers the rows, sorts them by their start, and sorts them back."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias

import pyarrow as pa
import ray.data

from kvfork import loading
from kvfork._batch import runner
from kvfork._batch.jobs import Job
from kvfork._batch.ray.cluster import connect
from kvfork._batch.ray.plan import make_plan
from kvfork._batch.ray.pool import BATCHES_A_WINDOW, Pool
from kvfork._input.arguments import as_count, plain
from kvfork._report.progress import ProgressBar
from kvfork.errors import Error, InputError
from kvfork.model import Model

# The column of each of a job's fields, in the order in which the model sees them.
Columns: TypeAlias = Mapping[str, str]

_NUMBER, _KEY, _ERROR = "kvfork_row_number", "kvfork_sort_key", "error"
_KEY_CHARACTERS = 1024


def run_stage(
    dataset: ray.data.Dataset,
    columns: Columns,
    results: Mapping[str, pa.DataType],
    prepare: Callable[[Model], Job],
    model: object,
    load: Mapping[str, Any] | None,
    workers: int | None,
    threads: int | None,
    batch_size: int,
) -> ray.data.Dataset:
    """`results` has types, so that a block in which every row failed has those of any other."""
    batch_size = as_count("batch_size", batch_size, least=1)
    load = {"progress": False, **(load or {}), "model": model}
    if "threads" in load:
        raise InputError("give threads to the stage, not in load, so that Ray reserves them")
    connect()
    plan = make_plan(workers, threads, load)
    dataset.context.execution_options.preserve_order = True
    dataset = dataset.materialize()
    if (rows := dataset.count()) == 0:
        return dataset
    schema = pa.schema({**results, _ERROR: pa.string()})
    _check_columns(dataset.columns(), columns.values(), schema.names)

    # Ray Data's steps come before and after the pool, which holds the cores that they need.
    number, join = ray.remote(_number), ray.remote(_join)
    blocks = [number.remote(block, i, columns) for i, block in enumerate(dataset.to_arrow_refs())]
    # More blocks would even out the work, but a sort costs their square.
    wanted = min(math.ceil(rows / batch_size), BATCHES_A_WINDOW * plan.workers)
    count = min(max(wanted, plan.workers, len(blocks)), rows)
    blocks = _sorted(blocks, _KEY).repartition(count).to_arrow_refs()
    pool = Pool(
        replace(plan, workers=min(plan.workers, rows)),
        partial(loading.load, **load),
        lambda loaded: partial(_run_block, prepare(loaded), columns, schema, batch_size),
        logging.getLogger("kvfork").warning,
    )
    tables, done = [], 0
    with closing(pool), ProgressBar(dataset.context.enable_progress_bars, "Rows", "") as bar:
        for _, table in pool.run(iter(blocks), 1, key=lambda _: 0):
            tables.append(ray.put(table))  # Here, it outlasts the worker's machine.
            bar.update(done := done + table.num_rows, rows)
    joined = list(map(join.remote, blocks, tables))
    return _sorted(joined, _NUMBER).drop_columns([_NUMBER]).materialize()


def _check_columns(names: list[str], read: Iterable[str], added: Iterable[str]) -> None:
    for name in read:
        if name not in names:
            raise InputError(f"the dataset has no column {name!r}; it has {names}")
    for name in added:
        if name in names:
            raise InputError(
                f"the dataset's column {name!r} has the name of a result; rename or drop it"
            )


def _sorted(blocks: list[Any], column: str) -> ray.data.Dataset:
    dataset = ray.data.from_arrow_refs(blocks)
    dataset.context.execution_options.preserve_order = True
    return dataset.sort(column)


def _cells(block: pa.Table, columns: Columns) -> Iterable[tuple[Any, ...]]:
    for part in block.to_batches(max_chunksize=64):  # As Python objects, a block may be vast.
        yield from zip(*(map(plain, part[x].to_pylist()) for x in columns.values()), strict=True)


def _number(block: pa.Table, index: int, columns: Columns) -> pa.Table:
    """The numbers only sort the rows, so each block has a range of its own."""
    keys = ["".join(map(_sort_key, cells)) for cells in _cells(block, columns)]
    numbers = pa.array(range(index << 32, (index << 32) + len(keys)), pa.int64())
    block = block.append_column(_KEY, pa.array(keys, pa.large_string()))
    return block.append_column(_NUMBER, numbers)


def _sort_key(cell: object) -> str:
    """Of bounded size. Texts that start alike sort near each other, and equal ones side by side."""
    text = str(cell)
    return text[:_KEY_CHARACTERS] + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _run_block(job: Job, columns: Columns, schema: pa.Schema, size: int, block: Any) -> pa.Table:
    """The columns of results. An empty cell is a field that its row does not have."""
    rows = (
        {field: cell for field, cell in zip(columns, cells, strict=True) if cell not in (None, [])}
        for cells in _cells(ray.get(block), columns)
    )
    records = [
        {_ERROR: str(result)} if isinstance(result, Error) else result[0]
        # One document at a time, as several may not fit the memory.
        for _, group in groupby(rows, key=lambda row: row.get("document"))
        for _, result in runner.run(lambda row: job(**row), group, min(size, runner.MAX_BATCH_SIZE))
    ]
    return pa.Table.from_pylist(records, schema)


def _join(block: pa.Table, results: pa.Table) -> pa.Table:
    for field, column in zip(results.schema, results.columns, strict=True):
        block = block.append_column(field, column)
    return block.drop_columns([_KEY])
