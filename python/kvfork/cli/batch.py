"""The frame of every command that works through a file: read, run, write, report."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cache
from typing import TypeAlias

import click

import kvfork
from kvfork.cli import failures, tables, terminal
from kvfork.cli.jobs import Finished, Outcome, Prepare, run_rows
from kvfork.cli.limits import MAX_REPORTS
from kvfork.cli.options.batch import BatchOptions
from kvfork.cli.options.model import ModelOptions
from kvfork.cli.tables import ERROR, Record, Row

Show: TypeAlias = Callable[[Row, Sequence[Record]], None]
# Opens a second output, which is shown each row's records.
View: TypeAlias = Callable[[kvfork.ModelInfo], AbstractContextManager[Show]]


class Batch:
    """Made before the model is loaded, so that a wrong call is refused without the wait."""

    def __init__(
        self,
        options: BatchOptions,
        table: tables.Table,
        failure: Record,
        occasional: Sequence[str] = (),
        numbered: bool = False,
    ) -> None:
        """`failure` is the result of a row that fails, and so names what every result has.

        Some results may have the `occasional` names too. With `numbered`, a record's "row" is
        its row's place in the table.
        """
        self._options = options
        self._table = table
        self._failure = failure
        self._numbered = numbered
        self._columns = tables.output_columns(table, (*occasional, *failure))

    def run(self, loader: ModelOptions, prepare: Prepare, view: View | None = None) -> None:
        options, table = self._options, self._table
        if options.ray:
            from kvfork._batch.ray import (
                pool as cluster,  # Before the model, in case the extra is missing.
            )
        with ExitStack() as stack:
            model = stack.enter_context(loader.load())
            job, info = prepare(model), model.info()
            identities = [[info.fingerprint, each] for each in (job.identity, *job.synonyms)]
            keys = tables.Keys(*identities, keyed=job.keyed)
            writer = stack.enter_context(
                tables.open_writer(options.destination, table, self._columns, keys)
            )
            if options.ray:
                model.close()  # It has checked the flags, and says what the workers must load.
                pool = stack.enter_context(cluster.open_pool(options.ray, loader, prepare, info))
                finished = pool.run(writer.rows, options.batch_size)
            else:
                finished = run_rows(job, writer.rows, options.batch_size)
            # Opened at the first result, so that a run that cannot start replaces nothing.
            views = cache(lambda: [stack.enter_context(view(info))] if view else [])
            rows, failed = self._write(finished, writer, views)
            views()
        self._conclude(rows, failed)

    def _write(
        self, finished: Finished, writer: tables.ResultWriter, views: Callable[[], list[Show]]
    ) -> tuple[int, int]:
        """Returns how many rows the output now has, and how many of them failed."""
        options, rows, failed, total = self._options, writer.kept_rows, 0, None
        if before := rows + writer.retried_rows:
            again = f"; trying again the {writer.retried_rows:,} that failed" * (before > rows)
            terminal.note(f"resuming after {terminal.counted(before, 'row')}{again}")
        if terminal.is_watched():
            total = tables.count_rows(options.file, options.schema, options.reading)
        with closing(finished), terminal.progress_bar("rows", total, rows) as bar:
            for (row, outcome), number in zip(finished, writer.numbers, strict=False):
                records = self._records(row, number, outcome)
                for output in *views(), writer.write:
                    output(row, records)
                bar.update()
                rows += 1
                if error := records[0][ERROR]:
                    failed += 1
                    if failed <= MAX_REPORTS:
                        terminal.report(f"{self._table.name}, {error}")
        return rows, failed

    def _records(self, row: Row, number: int, outcome: Outcome) -> list[Record]:
        place = {"row": number} if self._numbered else {}
        if isinstance(outcome, str):
            return [{**self._failure, **place, ERROR: f"line {row.line}: {outcome}"}]
        return [{**result, **place, ERROR: None} for result in outcome]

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
