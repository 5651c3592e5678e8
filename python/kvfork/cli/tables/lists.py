"""Reads a plain list, such as questions or words: lines, a table's column, or JSON.

No flag describes such a file, so its columns and fields are told by their names alone.
"""

import io
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from kvfork.cli import terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.tables import csv_layout
from kvfork.cli.tables.csv_records import NO_SEPARATOR, csv_records
from kvfork.cli.tables.csv_rows import read_csv
from kvfork.cli.tables.json_rows import read_json
from kvfork.cli.tables.reader import BINARY_FORMATS, format_by_suffix, open_table
from kvfork.cli.tables.rows import ID, ReadOptions, Row, Schema, folded
from kvfork.cli.text_files import Line, TextFile, open_text


def read_list(path: str, noun: str, most: int, encoding: str | None) -> list[str]:
    """The entries, without the spaces around them. `noun` names one, and so its column too."""
    names = (noun, f"{noun}s", "prompt", "text")
    if format_by_suffix(path) in BINARY_FORMATS:
        name, rows = path, _binary_rows(path, names)
    else:
        with open_text(path, encoding) as file:
            name, rows = file.name, _text_rows(file, file.read(), names, encoding)
    with closing(rows):  # Until then, its file is open or stderr is silenced.
        return _entries(rows, name, noun, most)


def _entries(rows: Iterator[Row], name: str, noun: str, most: int) -> list[str]:
    entries: list[str] = []
    for row in rows:
        # A JSON row that has the field, but as null, is a table's empty cell.
        value = next(iter(row.fields.values()), "" if row.kept else None)
        given: list[Any] = value if isinstance(value, list) else [value]
        values = [each for each in given if each is not None or each is value]
        if row.problem or not all(isinstance(each, str) for each in values):
            problem = row.problem or f'give a {noun} as a string, or as {{"{noun}": "..."}}'
            raise CommandError(f"{name}, line {row.line}: {problem}")
        entries += filter(None, map(str.strip, values))
        if len(entries) > most:
            raise CommandError(f"{name} has more than {most:,} {noun}s: give a part of them")
    if not entries:
        raise CommandError(f"{name} has no {noun}s in it")
    return entries


def _binary_rows(path: str, names: tuple[str, ...]) -> Generator[Row, None, None]:
    schema = Schema(names, needs_text=False, header_is_named=True)
    try:
        with open_table(path, schema, ReadOptions()) as table:
            yield from table.rows
    except WrongCallError:  # Its advice is of flags, which a list does not have.
        raise CommandError(
            f"{path}: it is not clear where the {names[0]}s are; give a file with one table, and "
            f"only a column named {names[0]!r}"
        ) from None


def _text_rows(
    file: TextFile, text: str, names: tuple[str, ...], encoding: str | None
) -> Generator[Row, None, None]:
    def lines() -> Iterator[Line]:
        return (Line(*numbered) for numbered in enumerate(io.StringIO(text), start=1))

    noun, form = names[0], format_by_suffix(file.path)
    if form == "json":
        options = ReadOptions(keep=names, drop=(ID,))
        with terminal.silenced():  # Other fields are no concern, and no flag could keep them.
            yield from read_json(file, lines(), Schema(names), options).rows
        return

    head = csv_layout.take_head(lines())
    if column := _named_column(head, form, names):
        schema = Schema((column,), needs_text=False)
        yield from read_csv(file, lines(), schema, ReadOptions(encoding=encoding)).rows
    elif form and _is_one_column(head, lines()):
        options = ReadOptions(encoding=encoding, separator=NO_SEPARATOR, header_line=0)
        yield from read_csv(file, lines(), Schema(names), options).rows
    else:
        if form:
            file.warn(
                f"it has no header, so its lines are read whole; to use one column, put {noun!r} "
                "above it"
            )
        yield from (Row(line.number, {noun: line.text}) for line in lines())


def _named_column(head: list[Line], form: str | None, names: tuple[str, ...]) -> str | None:
    layout = csv_layout.named_header(head, names)
    if layout is None:
        return None
    if form is None:  # In a text file, a first line such as "word" may well be an entry.
        is_header = len(layout.names) > 1 and csv_layout.starts_with_header(head, names)
    else:  # So may "Give its title, text, and date", if no columns follow.
        below = [line.text for line in head if line.number > layout.line and line.text.strip()]
        is_header = not layout.padded or 2 * sum(layout.separator in t for t in below) > len(below)
    return next(each for each in names if each in map(folded, layout.names)) if is_header else None


def _is_one_column(head: list[Line], lines: Iterator[Line]) -> bool:
    is_sound = not any(record.problem for record in csv_records(lines, NO_SEPARATOR))
    return is_sound and csv_layout.even_separator(head) == NO_SEPARATOR
