"""Finds how far an earlier run got, from its output alone.

A row's last record carries a key: a digest of the row and of the job. The key commits the row, so
what follows the last key is the stump that a kill left, if it starts as the next row would. The
key also ties the results to their input, so that a file is never continued with other rows,
settings or weights.
"""

import base64
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any, BinaryIO, NamedTuple

from kvfork.cli.failures import CommandError
from kvfork.cli.tables.formats import ERROR, Format
from kvfork.cli.tables.result_file import ResultFile
from kvfork.cli.tables.rows import Row, Table

KEY = "resume_key"

WAY_OUT = "give another --output, or start again with --overwrite"


class Keys:
    """Files on users' disks hold these keys: what goes into one must never change."""

    def __init__(
        self, *jobs: Any, keyed: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict
    ) -> None:
        """A job is everything but the row that decides a result, as values that JSON can spell.

        Keys are written for the first, and accepted for any.
        """
        self._jobs = [hashlib.blake2b(_canonical(job), digest_size=5) for job in jobs]
        self._keyed = keyed

    def of(self, row: Row) -> str:
        return next(self.accepted(row))

    def accepted(self, row: Row) -> Iterator[str]:
        for job in self._jobs:
            digest = job.copy()
            digest.update(_canonical([self._keyed(row.fields), row.kept, *row.members]))
            yield spelled(digest.digest())


class Written(NamedTuple):
    """A whole row of the file."""

    key: str
    failed: bool
    start: int  # The bytes of its records.
    end: int


@dataclass(frozen=True)
class Stale:
    """Records to replace. A failure's message cannot tell whether the fault was the row's."""

    number: int  # Among the rows, from 0.
    row: Row | None  # What runs again. With None, the records only go.
    start: int
    end: int


@dataclass
class Done:
    rest: Iterator[Row]  # Those that the file has nothing for.
    rows: int = 0
    size: int = 0  # The bytes of the file that hold them.
    stale: list[Stale] = field(default_factory=list)
    spare: int = 0  # Those that stay in the file, though the table no longer has them.


def find_done(results: ResultFile, form: Format, table: Table, keys: Keys) -> Done:
    """Walks the file and the table's rows together. Raises unless all of the file is this job's."""
    file, done = results.stream, Done(table.rows)

    def is_stump(parts: list[bytes]) -> bool:
        if (row := next(done.rest, None)) is None:
            return False
        done.rest = chain([row], done.rest)
        return all(map(form.could_start, parts, row.each_kept()))

    for written in written_rows(file, form, done, is_stump):
        row = _match(written.key, file.name, table, keys)
        results.recall(row)
        if written.failed:
            done.stale.append(Stale(done.rows, row, written.start, written.end))
    return done


def written_rows(
    file: BinaryIO, form: Format, done: Done, is_stump: Callable[[list[bytes]], bool]
) -> Iterator[Written]:
    """Counts each in `done` once it has been taken. `is_stump` judges what follows the last."""
    file.seek(0)
    header = file.read(len(form.header))
    if header != form.header:
        if form.header.startswith(header):
            return
        raise CommandError(f"cannot resume {file.name}, which has other columns; {WAY_OUT}")

    done.size = len(header)
    ends = [done.size]  # Of the last whole row, and of each record after it.
    try:
        for record, length in form.decode(file):
            ends.append(ends[-1] + length)
            if record[KEY]:
                yield Written(str(record[KEY]), bool(record[ERROR]), done.size, ends[-1])
                done.rows, done.size, ends = done.rows + 1, ends[-1], ends[-1:]
        file.seek(done.size)
        stump = [file.read(end - start) for start, end in pairwise(ends)] + [file.read()]
        if any(stump) and not is_stump(stump):
            raise ValueError("not the next row's")
    except (KeyError, ValueError):
        raise CommandError(
            f"cannot resume {file.name}: from byte {done.size:,} on, it is not as this command "
            f"writes it; {WAY_OUT}"
        ) from None


def spelled(digest: bytes) -> str:
    """In letters, where hexadecimal would often look like a number to a spreadsheet."""
    return base64.b32encode(digest).decode().lower()


def _match(key: str, output: str, table: Table, keys: Keys) -> Row:
    """Takes the row that `key` was made from."""
    row = next(table.rows, None)
    if row is None:
        raise CommandError(f"cannot resume {output}: it has more rows than {table.name}; {WAY_OUT}")
    if key not in keys.accepted(row):
        raise CommandError(
            f"cannot resume {output}: its result for line {row.line} of {table.name} was made from "
            "another row, model, prefix or settings, or under an earlier kvfork's defaults. "
            f"Repeat the first run's flags, or {WAY_OUT}"
        )
    return row


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()
