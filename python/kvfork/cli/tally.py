"""What a command that fills a table says of its rows, before, during and after the work."""

from typing import TYPE_CHECKING, NoReturn

import click

from kvfork.cli import failures, terminal
from kvfork.cli.limits import MAX_REPORTS
from kvfork.cli.tables.formats import ERROR
from kvfork.cli.tables.rows import Table
from kvfork.cli.tables.writer import Destination, ResultWriter

if TYPE_CHECKING:
    from tqdm import tqdm


class Tally:
    def __init__(self, writer: ResultWriter, noun: str, why_again: str) -> None:
        """Says where the run goes on."""
        self._noun = noun
        self._rows, self._failed = writer.kept_rows, 0
        if before := writer.kept_rows + writer.retried_rows:
            again = f"; trying again the {writer.retried_rows:,} that {why_again}"
            again *= bool(writer.retried_rows)
            terminal.note(f"resuming after {terminal.counted(before, noun)}{again}")

    def progress_bar(self, total: int | None) -> "tqdm[NoReturn]":
        return terminal.progress_bar(f"{self._noun}s", total, self._rows)

    def count(self, error: str | None) -> None:
        self._rows += 1
        if error:
            self._failed += 1
            if self._failed <= MAX_REPORTS:
                terminal.report(error)

    def conclude(self, table: Table, destination: Destination) -> None:
        """Ends the command with the status of failure, if a row failed."""
        rows = terminal.counted(self._rows, self._noun)
        if self._rows == 0:
            terminal.warn(f"{table.name} has no {self._noun}s")
        elif destination.path:
            terminal.note(f"{destination.path} has the results of {rows}")
        if self._failed:
            terminal.report(
                f"{self._failed:,} of {rows} failed; the field {ERROR!r} of each says why"
            )
            raise click.exceptions.Exit(failures.FAILED)
