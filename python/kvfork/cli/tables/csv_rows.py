"""Rows from a table: which records are rows, and which of those may not be as they were meant."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile

from kvfork.cli import terminal
from kvfork.cli.failures import WrongCallError
from kvfork.cli.tables.csv_columns import Columns
from kvfork.cli.tables.csv_layout import Layout, check_width, find_layout, take_head
from kvfork.cli.tables.csv_records import CsvRecord, csv_records
from kvfork.cli.tables.rows import ReadOptions, Row, Schema, Table, folded
from kvfork.cli.text_files import Line

# The line that Markdown and database shells draw under a header.
_RULE = re.compile(r"[-+:=\s]*")

_SHORT = "the row has fewer cells than the table has columns; in such rows, the last are empty"
_REPEATED_HEADER = "the header comes again, as in files that were joined; each repeat is skipped"
_SWALLOWED = (
    "a quoted cell runs over lines that look like rows; if they are, put the whole cell in "
    "quotes, and double each quote inside it"
)


def read_csv(name: str, lines: Iterator[Line], schema: Schema, options: ReadOptions) -> Table:
    start = options.header_line or 0
    lines = dropwhile(lambda line: line.number < start or not line.text.strip(), lines)
    head = take_head(lines)
    if start and (not head or head[0].number != start):
        raise WrongCallError(f"--header-line {start}: {name} has nothing on that line")
    if not head:
        return Table(name, "csv", (), iter(()))

    chosen = options.columns.get(schema.text)
    layout = find_layout(name, head, [folded(chosen)] if chosen else schema.text_names, options)
    check_width(name, len(layout.names))
    columns = Columns(name, layout.names, schema, options)
    return Table(name, "csv", tuple(columns.kept), _body(name, chain(head, lines), layout, columns))


def _body(name: str, lines: Iterable[Line], layout: Layout, columns: Columns) -> Iterator[Row]:
    """Each kind of doubt about a row gets a warning the first time."""
    lines = dropwhile(lambda line: line.number < layout.header_line, lines)
    warned = set()
    for record in csv_records(lines, layout.separator, padded=layout.padded):
        if record.problem and record.line != layout.header_line:
            yield Row(record.line, problem=record.problem)
            continue
        if record.line == layout.header_line or not record.filled:
            continue
        if layout.aligned:
            record.cells = [cell.rstrip(" ") for cell in record.cells]
        is_rule = _is_rule(record, layout)
        doubt = None if is_rule else _doubt(record, layout)
        if doubt and doubt not in warned:
            warned.add(doubt)
            terminal.warn(f"{name}, line {record.line}: {doubt}")
        if not is_rule and doubt is not _REPEATED_HEADER:
            yield columns.row(record.line, record.cells)


def _is_rule(record: CsvRecord, layout: Layout) -> bool:
    is_under_header = layout.aligned and record.line == layout.header_line + 1
    return is_under_header and all(map(_RULE.fullmatch, record.cells))


def _doubt(record: CsvRecord, layout: Layout) -> str | None:
    cells, width = record.cells, len(layout.names)
    if width == 1:
        return None
    if len(cells) < width:
        return _SHORT
    if layout.header_line and list(map(str.strip, cells[:width])) == layout.names:
        return _REPEATED_HEADER
    return _SWALLOWED if _looks_like_rows(layout.separator.join(cells), layout) else None


def _looks_like_rows(typed: str, layout: Layout) -> bool:
    """Whether a record's lines would each be a whole row, were its quotes only text."""
    is_prose = f"{layout.separator} " in typed and not layout.padded
    counts = {line.count(layout.separator) for line in typed.split("\n")}
    return "\n" in typed and not is_prose and counts == {len(layout.names) - 1}
