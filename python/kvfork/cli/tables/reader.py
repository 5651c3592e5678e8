"""Opens a file of rows: tells its format, and reads the simplest one itself."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import PurePath

from kvfork.cli import terminal
from kvfork.cli.failures import WrongCallError
from kvfork.cli.tables import csv_layout
from kvfork.cli.tables.csv_rows import read_csv
from kvfork.cli.tables.json_rows import read_json
from kvfork.cli.tables.rows import ReadOptions, Row, Schema, Table, folded
from kvfork.cli.text_files import Line, TextFile, can_reread, open_text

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


@contextmanager
def open_table(path: str, schema: Schema, options: ReadOptions) -> Iterator[Table]:
    """Reads only as far as the header; the rows are read as they are asked for."""
    with open_text(path, options.encoding) as file:
        lines = iter(file)
        form = options.format or _SUFFIXES.get(PurePath(path).suffix.lower())
        if form is None:
            form, head = _tell_format(file, lines, schema, options)
            lines = chain(head, lines)
        if form == "whole":
            lines = iter([Line(1, file.read())])
        read = {"json": read_json, "csv": read_csv}.get(form, _read_lines)
        yield read(file.name, lines, schema, options)


def count_rows(path: str, schema: Schema, options: ReadOptions) -> int | None:
    """For a progress bar. None for input that can be read only once."""
    if not can_reread(path):
        return None
    with terminal.silenced(), open_table(path, schema, options) as table:
        return sum(1 for _ in table.rows)


def _tell_format(
    file: TextFile, lines: Iterator[Line], schema: Schema, options: ReadOptions
) -> tuple[str, list[Line]]:
    """Returns the format, and the lines that it took to tell."""
    first = next((line for line in lines if line.text.strip()), None)
    if first is None:
        return "lines", []
    head = [first]
    if _STARTS_JSON.match(first.text):
        return "json", head
    if options.columns or options.separator or options.header_line is not None:
        return "csv", head
    # A pipe's writer may be waiting for its first result, so look ahead only with a reason.
    if not file.is_pipe or _MAY_BE_TITLE.match(first.text):
        head += islice(lines, csv_layout.HEAD_LINES)
    if csv_layout.has_header(head, schema.text_names):
        terminal.note(
            f"{file.name} has a header, so it is read as a table "
            "(--input-format lines makes each line a row)"
        )
        return "csv", head
    return "lines", head


def _read_lines(name: str, lines: Iterator[Line], schema: Schema, options: ReadOptions) -> Table:
    for wanted in options.keep:
        if folded(wanted) not in schema.text_names:
            raise WrongCallError(
                f"--keep {wanted}: {name} is read as lines, whose only field is {schema.text}; "
                "use --input-format if it is CSV or JSON"
            )

    def row(line: Line) -> Row:
        # Spaces at the end of a line cannot be seen, yet they change what a model does next.
        text = line.text.rstrip()
        kept = dict.fromkeys(options.keep, text)
        return Row(line.number, {schema.text: text}, kept, line.problem)

    return Table(name, "lines", options.keep, (row(line) for line in lines if line.text.strip()))
