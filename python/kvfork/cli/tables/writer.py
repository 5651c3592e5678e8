"""Writes each row's results as soon as it is given them, to stdout or to a file."""

import fcntl
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from kvfork.cli import terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.output_files import OutputFile, check_output
from kvfork.cli.tables import resume
from kvfork.cli.tables.formats import ERROR, Csv, Format, JsonLines, Record
from kvfork.cli.tables.rows import Row, Table, folded


@dataclass(frozen=True)
class Destination:
    """Where results go, and what to do about a file that is there already."""

    path: Path | None = None  # None for stdout.
    overwrite: bool = False
    resume: bool = False

    def check(self, inputs: Sequence[str]) -> None:
        """Raises now what would otherwise be raised after the wait for a model."""
        if self.overwrite and self.resume:
            raise WrongCallError("give --resume or --overwrite, not both")
        if self.path is None:
            if self.resume:
                raise WrongCallError("--resume needs --output, the file to go on with")
            return
        self.protect(check_output("--output", self.path, (".jsonl", ".csv"), inputs))

    def protect(self, size: int) -> None:
        if size and not (self.overwrite or self.resume):
            raise WrongCallError(
                f"{self.path} exists: --resume goes on with it, and --overwrite replaces it"
            )


class ResultWriter:
    def __init__(self, stream: BinaryIO, form: Format, keys: resume.Keys, done: resume.Done):
        self._stream = stream
        self._form = form
        self._keys = keys
        self.done_before = done

    def write(self, row: Row, results: Sequence[Record]) -> None:
        """Writes one record for each of a row's results, of which there must be one at least."""
        records = [{**row.kept, **result, resume.KEY: None} for result in results]
        records[-1][resume.KEY] = self._keys.of(row)
        with terminal.without_bars(self._stream):
            self._stream.write(b"".join(map(self._form.encode, records)))
            self._stream.flush()


def output_columns(table: Table, result_names: Sequence[str]) -> tuple[str, ...]:
    """What passes through, then the results. No name may be both."""
    results = (*result_names, ERROR, resume.KEY)
    for name in table.kept_names:
        if folded(name) in results:
            raise WrongCallError(
                f"{table.name}: {name!r} cannot pass through, because a result has that name; "
                f"rename it, or leave it out with --drop {name!r}"
            )
    return (*table.kept_names, *results)


@contextmanager
def open_writer(
    destination: Destination, table: Table, columns: Sequence[str], job: Any
) -> Iterator[ResultWriter]:
    """Takes from `table.rows` those whose results are in the file already.

    `job` is everything but the row that decides a result, as values that JSON can spell.
    """
    keys = resume.Keys(job)
    path = destination.path
    if path is None:
        yield ResultWriter(sys.stdout.buffer, JsonLines(), keys, resume.Done())
        return

    form: Format = Csv(columns) if path.suffix.lower() == ".csv" else JsonLines()
    with io.BufferedRandom(OutputFile(path, "a+", "make room, and go on with --resume")) as file:
        _lock(file, path)
        destination.protect(file.seek(0, os.SEEK_END))
        done = resume.find_done(file, form, table, keys) if destination.resume else resume.Done()
        file.truncate(done.size)
        if done.size == 0:
            file.write(form.header)
        elif os.pread(file.fileno(), 1, done.size - 1) != b"\n":
            file.write(b"\n")
        yield ResultWriter(file, form, keys, done)
        file.flush()
        os.fsync(file.fileno())


def _lock(file: BinaryIO, path: Path) -> None:
    """Two runs that resumed one file would double its rows. The lock ends with the process."""
    with suppress(OSError):  # Some network file systems have no locks.
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(f"another run is writing {path}: wait for it, or stop it") from None
