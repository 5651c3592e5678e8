"""Finds how far an earlier run got where rows have names, and come and go, as a folder's files do.

A key has three digests: of the job, of the row's name and of its fields. So it tells another job,
which is refused, from another row, and from the same row with other contents.
"""

import hashlib
import json
import re
from typing import Any

from kvfork.cli import terminal
from kvfork.cli.failures import CommandError
from kvfork.cli.tables import resume
from kvfork.cli.tables.formats import Format
from kvfork.cli.tables.result_file import ResultFile
from kvfork.cli.tables.rows import Row, Table

# The first cell of a record, if it is a file's name. It is looked for in this many bytes.
_FILE_NAME = re.compile(r'([^",\t]+\.\w+)"?[,\t]')
_NAME_BYTES = 4096


class NamedKeys(resume.Keys):
    """A row's name is the one value that it passes through."""

    def __init__(self, job: Any) -> None:
        self._job = _digest(job, 5)

    def of(self, row: Row) -> str:
        # A name's is the longer, as it must differ from that of every other row.
        return "-".join([self._job, _digest(row.kept, 10), _digest(row.fields, 5)])


def find_done(results: ResultFile, form: Format, table: Table, keys: resume.Keys) -> resume.Done:
    """A row that failed or has changed runs again. One that is gone stays, unless it failed."""
    rest = {keys.of(row).rpartition("-")[0]: row for row in table.rows}
    jobs = {name.partition("-")[0] for name in rest}
    file, done = results.stream, resume.Done(iter([]))

    def is_stump(parts: list[bytes]) -> bool:
        stump, *whole_records = reversed(parts)
        # Its file may have been removed since.
        own = _FILE_NAME.findall(stump[:_NAME_BYTES].decode(errors="ignore"))[:1]
        named = [dict.fromkeys(table.kept_names, name) for name in own]
        starts = [*named, *(row.kept for row in rest.values())]
        return not whole_records and any(form.could_start(stump, kept) for kept in starts)

    for written in resume.written_rows(file, form, done, is_stump):
        if written.key.partition("-")[0] not in jobs:
            raise CommandError(
                f"cannot resume {file.name}: it was made with another schema, model or settings. "
                f"Repeat the first run's flags, or {resume.WAY_OUT}"
            )
        row = rest.pop(written.key.rpartition("-")[0], None)
        if written.failed or (row is not None and written.key != keys.of(row)):
            done.stale.append(resume.Stale(done.rows, row, written.start, written.end))
        elif row is None:
            done.spare += 1
    if done.spare:
        terminal.warn(
            f"{file.name} keeps the results of {terminal.counted(done.spare, 'file')} that "
            f"{table.name} no longer has; --overwrite starts again"
        )
    done.rest = iter(rest.values())
    return done


def _digest(value: Any, size: int) -> str:
    return resume.spelled(hashlib.blake2b(json.dumps(value).encode(), digest_size=size).digest())
