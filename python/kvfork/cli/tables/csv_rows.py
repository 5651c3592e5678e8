"""Rows from a table: which records are rows, and which of those may not be as they were meant."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile

from kvfork.cli.tables import tsv_quotes
from kvfork.cli.tables.columns import REPEATED_HEADER, Columns
from kvfork.cli.tables.csv_layout import Layout, check_header_line, find_layout, take_head
from kvfork.cli.tables.csv_records import CsvRecord, csv_records
from kvfork.cli.tables.rows import ReadOptions, Row, Schema, Table
from kvfork.cli.text_files import Line, TextFile

# The line that Markdown and database shells draw under a header.
_RULE = re.compile(r"[-+:=|\s]*")

_SHORT = "the row has fewer cells than the table has columns; in such rows, the last are empty"
_SWALLOWED = "a quoted cell runs over lines that look like rows; if they are, give --no-quotes"


def read_csv(file: TextFile, lines: Iterator[Line], schema: Schema, options: ReadOptions) -> Table:
    start = options.header_line or 0
    lines = dropwhile(lambda line: line.number < start or not line.text.strip(), lines)
    head = take_head(lines)
    check_header_line(file, head, options)
    if not head:
        return Table(file.name, "csv", (), iter(()))

    layout = find_layout(file, head, schema, options)
    columns = Columns(file, layout.names, schema, options)
    lines = dropwhile(lambda line: line.number < layout.line, chain(head, lines))
    if options.quotes is None and tsv_quotes.applies(file, layout):
        records = tsv_quotes.records(file, lines, layout, options.encoding)
    else:
        records = csv_records(lines, layout.separator, layout.padded, options.quotes is not False)
    return Table(file.name, "csv", tuple(columns.kept), _rows(file, records, layout, columns))


def _rows(
    file: TextFile, records: Iterable[CsvRecord], layout: Layout, columns: Columns
) -> Iterator[Row]:
    for record in records:
        is_header = layout.has_header and record.line == layout.line
        is_rule = (
            layout.aligned and record.line == layout.line + 1 and _RULE.fullmatch(record.typed)
        )
        if record.problem and not is_header:
            yield Row(record.line, problem=record.problem)
        elif record.filled and not (is_header or is_rule):
            cells = [cell.rstrip(" ") for cell in record.cells] if layout.aligned else record.cells
            if doubt := _doubt(cells, layout):
                file.warn(doubt, record.line)
            if doubt is not REPEATED_HEADER:
                yield columns.row(record.line, cells)


def _doubt(cells: list[str], layout: Layout) -> str | None:
    width, joined = len(layout.names), layout.separator.join(cells)
    if width == 1:
        return None
    if len(cells) < width:
        return _SHORT
    if layout.is_repeated_by(cells):
        return REPEATED_HEADER
    if "\n" not in joined or (f"{layout.separator} " in joined and not layout.padded):
        return None  # A space after a comma is a sign of prose.
    are_rows = all(line.count(layout.separator) == width - 1 for line in joined.split("\n"))
    return _SWALLOWED if are_rows else None
