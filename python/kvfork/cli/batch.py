"""The frame of every command that works through a file: read, run, write, report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import click

import kvfork
from kvfork.cli import failures, tables, terminal
from kvfork.cli.in_order import map_in_order
from kvfork.cli.tables import ERROR, Record, Row

# Turns a row's fields into one result or more, or raises kvfork.Error. Called from many threads.
Work = Callable[[Mapping[str, Any]], Sequence[Record]]

_MAX_REPORTS = 20
_SPARE_CACHE_BYTES = 32_000_000


@dataclass(frozen=True)
class BatchOptions:
    file: str
    schema: tables.Schema
    reading: tables.ReadOptions
    destination: tables.Destination
    batch_size: int

    def open_table(self, *other_inputs: str | None) -> AbstractContextManager[tables.Table]:
        self.destination.check([self.file, *filter(None, other_inputs)])
        return tables.open_table(self.file, self.schema, self.reading)


class Batch:
    """Made before the model is loaded, so that a wrong call is refused without the wait."""

    def __init__(
        self,
        options: BatchOptions,
        table: tables.Table,
        failure: Record,
        occasional: Sequence[str] = (),
    ) -> None:
        """`failure` is the result of a row that fails, and so names what every result has.

        Some results may have the `occasional` names too.
        """
        self._options = options
        self._table = table
        self._failure = failure
        self._columns = tables.output_columns(table, (*occasional, *failure))

    def run(self, model: kvfork.Model, work: Work, job: Any) -> None:
        """`job` is all but the model and the row that decides a result; --resume compares it."""
        options, table = self._options, self._table
        total = None
        if terminal.is_watched():
            total = tables.count_rows(options.file, options.schema, options.reading)

        job = [model.info().fingerprint, job]
        with tables.open_writer(options.destination, table, self._columns, job) as writer:
            rows, failed = writer.done_before.rows, writer.done_before.failed
            if rows:
                terminal.note(f"resuming after {terminal.counted(rows, 'row')}")
            finished = map_in_order(partial(self._results, work), table.rows, options.batch_size)
            with closing(finished), terminal.progress_bar("rows", total, rows) as bar:
                for row, results in finished:
                    writer.write(row, results)
                    bar.update()
                    rows += 1
                    if rows % options.batch_size == 0:
                        _trim_cache(model)
                    if error := results[0][ERROR]:
                        failed += 1
                        if failed - writer.done_before.failed <= _MAX_REPORTS:
                            terminal.report(f"{table.name}, {error}")
        self._conclude(rows, failed)

    def _results(self, work: Work, row: Row) -> Sequence[Record]:
        problem = row.problem
        if problem is None:
            try:
                return [{**result, ERROR: None} for result in work(row.fields)]
            except kvfork.Error as error:
                problem = failures.in_flags(str(error))
        return [{**self._failure, ERROR: f"line {row.line}: {problem}"}]

    def _conclude(self, rows: int, failed: int) -> None:
        path = self._options.destination.path
        if rows == 0:
            terminal.warn(f"{self._table.name} has no rows")
        elif path:
            terminal.note(f"{path} has the results of {terminal.counted(rows, 'row')}")
        if failed:
            terminal.report(
                f"{failed:,} of {terminal.counted(rows, 'row')} failed; "
                f"the field {ERROR!r} of each says why"
            )
            raise click.exceptions.Exit(failures.FAILED)


def _trim_cache(model: kvfork.Model) -> None:
    """Finished rows are seldom of use again, yet they would fill the whole memory budget."""
    stats = model.stats()
    if stats.kv_bytes - stats.held_kv_bytes > max(_SPARE_CACHE_BYTES, model.info().weight_bytes):
        model.clear_cache()
