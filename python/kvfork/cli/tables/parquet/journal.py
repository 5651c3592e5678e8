"""Keeps a run's records in a journal of JSON Lines, until the Parquet file can be made whole.

Parquet cannot be read before its footer is written, nor grow after. The journal can do both, so a
run that is killed loses no row, and never leaves half of a Parquet file.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from kvfork.cli import terminal
from kvfork.cli.output_files import replacing, size_of
from kvfork.cli.tables.parquet.results import write_lines, write_parquet
from kvfork.cli.tables.result_file import WAY_OUT, ResultFile
from kvfork.cli.tables.rows import Kind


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
            write_lines(path, lines, list(kinds), numerals)
    file = ResultFile(journal, known_as=path)
    try:
        with closing(file):
            yield file
            with replacing(path, WAY_OUT) as target:
                write_parquet(file.stream, target, kinds, numerals)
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
