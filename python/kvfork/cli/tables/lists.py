"""Reads a plain list, such as questions or words: lines, a table's column, or JSON.

No flag describes such a file, so its columns and fields are told by their names alone.
"""

import io
from collections.abc import Iterator
from itertools import chain
from typing import Any

from kvfork.cli import terminal
from kvfork.cli.failures import CommandError
from kvfork.cli.tables import csv_layout, file_format
from kvfork.cli.tables.csv_records import NO_SEPARATOR
from kvfork.cli.tables.csv_rows import read_csv
from kvfork.cli.tables.json_rows import read_json
from kvfork.cli.tables.rows import ReadOptions, Row, Schema, folded
from kvfork.cli.text_files import Line, open_text


def read_list(path: str, noun: str, most: int, encoding: str | None) -> list[str]:
    """The entries, without the spaces around them. `noun` names one, and so its column too."""
    with open_text(path, encoding) as file:
        name, text = file.name, file.read()
    lines = (Line(*numbered) for numbered in enumerate(io.StringIO(text), start=1))
    entries: list[str] = []
    for row in _rows(name, lines, file_format.by_suffix(path), noun):
        value = next(iter(row.fields.values()), None)
        values: list[Any] = value if isinstance(value, list) else [value]
        if row.problem or not all(isinstance(each, str) for each in values):
            problem = row.problem or f'give a {noun} as a string, or as {{"{noun}": "..."}}'
            raise CommandError(f"{name}, line {row.line}: {problem}")
        entries += filter(None, map(str.strip, values))
        if len(entries) > most:
            raise CommandError(f"{name} has more than {most:,} {noun}s: give a part of them")
    if not entries:
        raise CommandError(f"{name} has no {noun}s in it")
    return entries


def _rows(name: str, lines: Iterator[Line], form: str | None, noun: str) -> Iterator[Row]:
    names = (noun, f"{noun}s", "prompt", "text")
    if form == "json":
        with terminal.silenced():  # Other fields are no concern, and no flag could keep them.
            yield from read_json(name, lines, Schema(names), ReadOptions()).rows
        return

    head = csv_layout.take_head(lines)
    lines, layout = chain(head, lines), csv_layout.named_header(head, names)
    # In a text file, a first line such as "word" may well be an entry.
    if layout and (form or (len(layout.names) > 1 and csv_layout.has_header(head, names))):
        column = next(each for each in names if each in map(folded, layout.names))
        yield from read_csv(name, lines, Schema((column,)), ReadOptions()).rows
    elif form is None:
        yield from (Row(line.number, {noun: line.text}) for line in lines if line.text.strip())
    elif csv_layout.count_columns(head) == 1:
        options = ReadOptions(separator=NO_SEPARATOR, header_line=0)
        yield from read_csv(name, lines, Schema(names), options).rows
    else:
        raise CommandError(
            f"{name} has several columns: put the header {noun!r} above the one to use, "
            f"or save it as a .txt file with one {noun} on each line"
        )
