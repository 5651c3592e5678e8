"""Tells whether a file is JSON, a table or plain lines."""

import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import PurePath

from kvfork.cli import terminal
from kvfork.cli.limits import HEAD_CHARACTERS, HEAD_LINES
from kvfork.cli.tables import csv_layout
from kvfork.cli.tables.rows import ReadOptions, Schema
from kvfork.cli.text_files import Line, TextFile

FORMATS = ("lines", "json", "csv", "whole")

_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
}
_STARTS_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*(["{]|\]?$))')
# A spreadsheet pads its title with separators, and an export starts with comments.
_MAY_BE_TITLE = re.compile(r"#|sep=|.*[,;\t]$")


def by_suffix(path: str) -> str | None:
    return _SUFFIXES.get(PurePath(path).suffix.lower())


def by_start(file: TextFile, schema: Schema, options: ReadOptions) -> tuple[str, Iterator[Line]]:
    """Returns the format, and the file's lines from its first that is not empty."""
    lines = iter(file)
    first = next((line for line in lines if line.text.strip()), None)
    if first is None:
        return "lines", lines
    lines = chain([first], lines)
    if _STARTS_JSON.match(first.text):
        return "json", lines
    if options.columns or options.separator or options.header_line is not None:
        return "csv", lines
    # A pipe's writer may be waiting for its first result, so look ahead only with a reason.
    looks_ahead = not file.is_pipe or _MAY_BE_TITLE.match(first.text)
    head = csv_layout.take_head(lines if looks_ahead else islice(lines, 1))
    lines = chain(head, lines)
    if csv_layout.has_header(head, schema.text_names):
        terminal.note(
            f"{file.name} has a header, so it is read as a table "
            "(--input-format lines makes each line a row)"
        )
        return "csv", lines
    return "lines", _doubting(file.name, lines, schema.text_names)


def _doubting(name: str, lines: Iterator[Line], text_names: Collection[str]) -> Iterator[Line]:
    """Passes the lines on as they come, with a warning if one is not like prose."""
    for line in islice(lines, HEAD_LINES):
        sign = _sign_of_structure(line, text_names)
        if sign:
            terminal.warn(
                f"{name} is read as a text on each line, but line {line.number} {sign}; "
                "--input-format says which it is"
            )
        yield line
        if sign:
            break
    yield from lines


def _sign_of_structure(line: Line, text_names: Collection[str]) -> str | None:
    if len(line.text) > HEAD_CHARACTERS:
        return None
    if _STARTS_JSON.match(line.text):
        return "starts like JSON"
    if "\t" in line.text.strip():
        return "has tabs, like a table's"
    return "may be a table's header" if csv_layout.named_header([line], text_names) else None
