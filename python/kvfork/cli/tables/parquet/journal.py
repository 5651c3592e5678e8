"""Keeps a run's records in a journal of JSON Lines, until the Parquet file can be made whole.

Parquet cannot be read before its footer is written, nor grow after. The journal can do both, so a
run that is killed loses no row, and never leaves half of a Parquet file.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import repeat
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

from kvfork._batch.strict_json import to_json
from kvfork.cli import terminal
from kvfork.cli.output_files import replacing, size_of
from kvfork.cli.tables.parquet.results import write_lines, write_parquet
from kvfork.cli.tables.result_file import WAY_OUT, ResultFile
from kvfork.cli.tables.resume import KEY
from kvfork.cli.tables.rows import Kind, Row

_GROUP_BYTES = 1 << 20  # Of JSON, for each row group. Memory follows this.


class _Journal(ResultFile):
    """What passes through a resumed row is taken from the input again.

    Records that came out of Parquet have lost their spelling, as 7 and 7.0 are one float there,
    and a later row may turn their column to text.
    """

    def __init__(self, path: Path, known_as: Path) -> None:
        super().__init__(path, known_as)
        self._kept = SpooledTemporaryFile(_GROUP_BYTES, dir=str(path.parent))  # noqa: SIM115

    def recall(self, row: Row) -> None:
        self._kept.write(to_json({"kept": row.kept, "members": row.members}).encode() + b"\n")

    def groups(self) -> Iterator[list[dict[str, Any]]]:
        self.stream.seek(0)
        self._kept.seek(0)
        rows = (Row(0, **json.loads(line)).each_kept() for line in self._kept)
        kept = next(rows, repeat({}))
        while lines := self.stream.readlines(_GROUP_BYTES):
            group = list(map(json.loads, lines))
            for record in group:
                record |= next(kept)
                if record[KEY]:  # The last of its row.
                    kept = next(rows, repeat({}))
            yield group

    def close(self) -> None:
        with self._kept:
            super().close()


def journal_of(path: Path) -> Path:
    """Hidden, so that no reader of its folder takes it for a table or a document."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def open_journal(
    path: Path, kinds: Mapping[str, Kind], numerals: Collection[str], resume: bool
) -> Iterator[ResultFile]:
    journal = journal_of(path)
    is_new = not size_of(journal)
    if is_new and resume and size_of(path):
        with replacing(journal, WAY_OUT) as lines:
            write_lines(path, lines, list(kinds))
    file = _Journal(journal, known_as=path)
    try:
        with closing(file):
            yield file
            with replacing(path, WAY_OUT) as target:
                write_parquet(file.groups, target, kinds, numerals)
            journal.unlink()
    except BaseException:
        if is_new and not file.has_changed:
            journal.unlink(missing_ok=True)
        elif file.has_changed:
            state = "is as it was" if path.exists() else "is not written yet"
            terminal.note(
                f"{path} {state}; the finished rows are in {journal}, and --resume goes on"
            )
        raise
