"""Reads a plain list, such as questions or words: lines, a table's column, or JSON.

No flag describes such a file, so its columns and fields are told by their names alone.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from kvfork.cli import terminal
from kvfork.cli.failures import CommandError
from kvfork.cli.tables import csv_layout, file_format
from kvfork.cli.tables.csv_records import NO_SEPARATOR, csv_records
from kvfork.cli.tables.csv_rows import read_csv
from kvfork.cli.tables.json_rows import read_json
from kvfork.cli.tables.rows import ReadOptions, Row, Schema, folded
from kvfork.cli.text_files import Line, open_text


def read_list(path: str, noun: str, most: int, encoding: str | None) -> list[str]:
    """The entries, without the spaces around them. `noun` names one, and so its column too."""
    with open_text(path, encoding) as file:
        name, text = file.name, file.read()
    entries: list[str] = []
    for row in _rows(name, text, file_format.by_suffix(path), noun, most):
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


def _lines(text: str) -> Iterator[Line]:
    return (Line(*numbered) for numbered in enumerate(io.StringIO(text), start=1))


def _rows(name: str, text: str, form: str | None, noun: str, most: int) -> Iterator[Row]:
    names = (noun, f"{noun}s", "prompt", "text")
    if form == "json":
        with terminal.silenced():  # Other fields are no concern, and no flag could keep them.
            yield from read_json(name, _lines(text), Schema(names), ReadOptions()).rows
        return

    head = csv_layout.take_head(_lines(text))
    if column := _named_column(head, form, names):
        yield from read_csv(name, _lines(text), Schema((column,)), ReadOptions()).rows
    elif form and _is_one_column(head, islice(_lines(text), most + 1)):
        options = ReadOptions(separator=NO_SEPARATOR, header_line=0)
        yield from read_csv(name, _lines(text), Schema(names), options).rows
    else:
        if form:
            terminal.warn(
                f"{name} has no header, so its lines are read whole; "
                f"to use one column, put {noun!r} above it"
            )
        filled = (line for line in _lines(text) if line.text.strip())
        yield from (Row(line.number, {noun: line.text}) for line in filled)


def _named_column(head: list[Line], form: str | None, names: Sequence[str]) -> str | None:
    layout = csv_layout.named_header(head, names)
    if layout is None:
        return None
    if form is None:  # In a text file, a first line such as "word" may well be an entry.
        is_header = len(layout.names) > 1 and csv_layout.has_header(head, names)
    else:  # So may "Give its title, text, and date", if no columns follow.
        below = [line.text for line in head if line.number > layout.header_line]
        split = sum(layout.separator in text for text in below)
        is_header = not layout.padded or 2 * split > sum(map(bool, map(str.strip, below)))
    return next(each for each in names if each in map(folded, layout.names)) if is_header else None


def _is_one_column(head: list[Line], lines: Iterable[Line]) -> bool:
    records = csv_records(lines, NO_SEPARATOR)
    return csv_layout.count_columns(head) == 1 and not any(each.problem for each in records)
