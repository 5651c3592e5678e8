"""Finds how far an earlier run got, from its output alone.

A row's last record carries a key: a digest of the row and of the job. The key commits the row, so
whatever follows the last key is the stump that a kill left. It also ties the results to their
input, so that a file is never continued with other rows, settings or weights.
"""

import base64
import hashlib
import json
from dataclasses import dataclass
from typing import Any, BinaryIO

from kvfork.cli.failures import CommandError
from kvfork.cli.tables.formats import ERROR, Format
from kvfork.cli.tables.rows import Row, Table

KEY = "resume_key"

_WAY_OUT = "give another --output, or start again with --overwrite"


class Keys:
    """Files on users' disks hold these keys: what goes into one must never change."""

    def __init__(self, job: Any) -> None:
        self._job = hashlib.blake2b(_canonical(job), digest_size=5)

    def of(self, row: Row) -> str:
        digest = self._job.copy()
        digest.update(_canonical([row.fields, row.kept]))
        # Letters, where hexadecimal would often look like a number to a spreadsheet.
        return base64.b32encode(digest.digest()).decode().lower()


@dataclass
class Done:
    rows: int = 0
    failed: int = 0
    size: int = 0  # The bytes of the file that hold them.


def find_done(file: BinaryIO, form: Format, table: Table, keys: Keys) -> Done:
    """Walks the file and the table's rows together, and leaves the table at the first row to do."""
    file.seek(0)
    header = file.read(len(form.header))
    if header != form.header:
        if form.header.startswith(header):
            return Done()
        raise CommandError(f"cannot resume {file.name}, which has other columns; {_WAY_OUT}")

    done = Done(size=len(header))
    size, failed = done.size, False
    try:
        for record, length in form.decode(file):
            size += length
            failed = failed or bool(record[ERROR])
            if record[KEY]:
                _match(record[KEY], file.name, table, keys)
                done = Done(done.rows + 1, done.failed + failed, size)
                failed = False
    except (KeyError, ValueError):
        raise CommandError(
            f"cannot resume {file.name}: from byte {done.size:,} on, it is not as this command "
            f"writes it; {_WAY_OUT}"
        ) from None
    return done


def _match(key: str, output: str, table: Table, keys: Keys) -> None:
    """Takes the row that `key` was made from."""
    for row in table.rows_and_skipped:
        if key == keys.of(row):
            return
        result = f"cannot resume {output}: its result for line {row.line} of {table.name}"
        if row.untrimmed and key == keys.of(row.untrimmed):
            if row.skipped or row.untrimmed.fields == row.fields:
                return
            raise CommandError(
                f"{result} was made by an earlier kvfork, which took the spaces that align the "
                f"columns for part of the text; {_WAY_OUT}"
            )
        if not row.skipped:
            raise CommandError(
                f"{result} was made from another row, model, prefix or settings. "
                f"Repeat the first run's flags, or {_WAY_OUT}"
            )
    raise CommandError(f"cannot resume {output}: it has more rows than {table.name}; {_WAY_OUT}")


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()
