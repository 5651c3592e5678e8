"""Writes each row's results as soon as it is given them, to stdout or to a file."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from kvfork._batch.jobs import Records
from kvfork.cli import terminal
from kvfork.cli.failures import WrongCallError
from kvfork.cli.output_files import check_output, size_of
from kvfork.cli.tables import resume
from kvfork.cli.tables.formats import ERROR, Csv, Format, JsonLines
from kvfork.cli.tables.result_file import ResultFile
from kvfork.cli.tables.rows import Kind, Row, Table, folded

PARQUET = ".parquet"
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


@dataclass(frozen=True)
class Destination:
    """Where results go, and what to do about a file that is there already."""

    path: Path | None = None  # None for stdout.
    overwrite: bool = False
    resume: bool = False

    def check(self) -> None:
        """Raises now what would otherwise be raised after the wait for a model."""
        if self.overwrite and self.resume:
            raise WrongCallError("give --resume or --overwrite, not both")
        if self.path is None:
            if self.resume:
                raise WrongCallError("--resume needs --output, the file to go on with")
            return
        self.protect(check_output("--output", self.path, (".jsonl", *_SEPARATORS, PARQUET)))
        if self.path.suffix.lower() == PARQUET:
            from kvfork.cli.tables.parquet.journal import journal_of

            self.protect(size_of(journal_of(self.path)), "was left unfinished")

    def protect(self, size: int, state: str = "exists") -> None:
        if size and not (self.overwrite or self.resume):
            raise WrongCallError(
                f"{self.path} {state}: --resume goes on with it, and --overwrite replaces it"
            )


class ResultWriter:
    """Takes the results of `rows`, in order: those that run again, and then the rest."""

    def __init__(self, file: ResultFile | None, form: Format, keys: resume.Keys, done: resume.Done):
        self._file = file
        self._stdout = sys.stdout.buffer  # Under --ray, sys.stdout is later turned to stderr.
        self._form = form
        self._keys = keys
        self._stale = deque(done.stale)
        again = [(each.number, each.row) for each in done.stale if each.row is not None]
        self.kept_rows = done.rows - len(done.stale)
        self.retried_rows = len(again)
        self.spare_rows = done.spare
        self.rows = chain((row for _, row in again), done.rest)
        self.numbers = chain((number for number, _ in again), count(done.rows))
        self._drop_stale()

    def write(self, row: Row, results: Records) -> None:
        """Writes one record for each of a row's results, of which there must be one at least."""
        pairs = zip(row.each_kept(), results, strict=bool(row.members))
        records = [{**kept, **result, resume.KEY: None} for kept, result in pairs]
        records[-1][resume.KEY] = self._keys.of(row)
        data = b"".join(map(self._form.encode, records))
        if self._file is None:
            with terminal.without_bars(self._stdout):
                self._stdout.write(data)
                self._stdout.flush()
        elif self._stale:
            stale = self._stale.popleft()
            self._file.replace(stale.start, stale.end, data)
            self._drop_stale()
        else:
            self._file.append(data)

    def _drop_stale(self) -> None:
        """Up to the next row that runs again, as the file takes its changes in order."""
        while self._file and self._stale and self._stale[0].row is None:
            stale = self._stale.popleft()
            self._file.replace(stale.start, stale.end, b"")


def output_columns(table: Table, results: Mapping[str, Kind]) -> dict[str, Kind]:
    """What passes through, then the results. No name may be both."""
    results = {**results, ERROR: str, resume.KEY: str}
    for name in table.kept_names:
        if folded(name) in results:
            raise WrongCallError(
                f"{table.name}: {name!r} cannot pass through, because a result has that name; "
                f"rename it, or leave it out with --drop {name!r}"
            )
    return {name: table.kept_kinds.get(name, Any) for name in table.kept_names} | results


@contextmanager
def open_writer(
    destination: Destination,
    table: Table,
    columns: Mapping[str, Kind],
    keys: resume.Keys,
    find_done: Callable[[ResultFile, Format, Table, resume.Keys], resume.Done] = resume.find_done,
) -> Iterator[ResultWriter]:
    path, names = destination.path, list(columns)
    if path is None:
        yield ResultWriter(None, JsonLines(names), keys, resume.Done(table.rows))
        return

    suffix = path.suffix.lower()
    form: Format = Csv(names, _SEPARATORS[suffix]) if suffix in _SEPARATORS else JsonLines(names)
    opened: AbstractContextManager[ResultFile]
    if suffix == PARQUET:
        from kvfork.cli.tables.parquet.journal import open_journal

        destination.protect(size_of(path))  # Another run may have made it while the model loaded.
        numerals = table.kept_names if table.format in ("csv", "xlsx") else ()
        opened = open_journal(path, columns, numerals, destination.resume)
    else:
        opened = closing(ResultFile(path, known_as=path))
    with opened as file:
        destination.protect(file.stream.seek(0, os.SEEK_END))
        done = resume.Done(table.rows)
        if destination.resume:
            done = find_done(file, form, table, keys)
        file.go_on_from(done.size, form.header)
        yield ResultWriter(file, form, keys, done)
        file.finish()
