"""Rows from a workbook: which sheet has them, where its table lies, and what is in doubt."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import openpyxl

from kvfork.cli.failures import WrongCallError
from kvfork.cli.limits import HEAD_LINES
from kvfork.cli.tables.binary_file import BinaryFile
from kvfork.cli.tables.columns import REPEATED_HEADER, Columns
from kvfork.cli.tables.csv_layout import Layout, check_header_line, find_layout, named_header
from kvfork.cli.tables.rows import ReadOptions, Row, Schema, Table, folded, quoted
from kvfork.cli.tables.sheets.cells import NUMBER, UNSAVED, Cell, sheet_rows
from kvfork.cli.text_files import Line

_AS_TEXT = "format the column as Text, and type it again"
_NUMBER_AS_TEXT = (
    "a number is read as a text, and the spreadsheet may have changed what was typed, as 01 to 1; "
    f"if so, {_AS_TEXT}"
)
_APOSTROPHE = (
    "the spreadsheet has taken an apostrophe off the start of a text, as in 'tis; "
    "if it belongs there, type it twice"
)
_UNSAVED = f"{UNSAVED} passes through as it is spelled; for its value, save the file in Excel"
_OUTSIDE = "a cell lies outside the table's columns, and is left out; to keep it, name its column"


class _Sheet(NamedTuple):
    head: list[Line]  # Its first rows that have something, as CSV, whose rules find the header.
    rows: Iterator[tuple[int, list[Cell]]]  # All of those.
    margin: int  # The empty columns on its left.
    is_shown: bool


@contextmanager
def open_sheet(file: BinaryFile, schema: Schema, options: ReadOptions) -> Iterator[Table]:
    # They say what saving would lose, and nothing is saved.
    warnings.filterwarnings("ignore", module="openpyxl")
    with ExitStack() as stack:
        with file.reading():
            stream = stack.enter_context(Path(file.name).open("rb"))  # A path needs its suffix.
            values, formulas = (
                stack.enter_context(closing(openpyxl.load_workbook(stream, True, data_only=each)))
                for each in (True, False)
            )
        sheets = {
            one.title: _sheet(file, sheet_rows(one, other), one.sheet_state, options.header_line)
            for one, other in zip(values.worksheets, formulas.worksheets, strict=True)
        }
        # Every text column is read from the sheet that has the first.
        names = [folded(name) for name in options.text_columns[:1]] or schema.text_names
        yield _table(file, _chosen(file, sheets, names, options.sheet), schema, options)


def _sheet(
    file: BinaryFile, rows: Iterator[tuple[int, list[Cell]]], state: str, start: int | None
) -> _Sheet:
    def filled() -> Iterator[tuple[int, list[Cell]]]:
        with file.reading():
            yield from (row for row in rows if row[0] >= (start or 0) and _filled(row[1]))

    rest = filled()
    first = list(islice(rest, HEAD_LINES))
    margin = min((_filled(cells)[0] for _, cells in first), default=0)
    width = max((_filled(cells)[-1] + 1 for _, cells in first), default=0)
    head: list[Line] = []
    for line, cells in first:
        if head and line > head[-1].number + 1:  # An empty row sets a title off.
            head.append(Line(line - 1, "\n"))
        texts = (cell.text.replace('"', '""') for cell in _padded(cells, width)[margin:width])
        head.append(Line(line, '"' + '","'.join(texts) + '"\n'))
    return _Sheet(head, chain(first, rest), margin, state == "visible")


def _chosen(
    file: BinaryFile, sheets: dict[str, _Sheet], names: Collection[str], wanted: str | None
) -> _Sheet:
    if wanted is not None:
        fitting = (
            [wanted] if wanted in sheets else [x for x in sheets if folded(x) == folded(wanted)]
        )
    else:
        fitting = [title for title, sheet in sheets.items() if sheet.head and sheet.is_shown]
        if len(fitting) > 1:
            fitting = [title for title in fitting if named_header(sheets[title].head, names, ",")]
        elif not any(sheet.head for sheet in sheets.values()):
            fitting = list(sheets)[:1]
    if len(fitting) != 1:
        doubt = "say which sheet has the rows with --sheet"
        if wanted is not None:
            doubt = f"--sheet {wanted!r} is none of its sheets"
        raise WrongCallError(f"{file.name}: {doubt}. It has {', '.join(map(quoted, sheets))}")
    if wanted is None and sum(bool(sheet.head) for sheet in sheets.values()) > 1:
        file.note(f"only the sheet {quoted(fitting[0])} is read (--sheet names another)")
    return sheets[fitting[0]]


def _table(file: BinaryFile, sheet: _Sheet, schema: Schema, options: ReadOptions) -> Table:
    check_header_line(file, sheet.head, options)
    if not sheet.head:
        return Table(file.name, "xlsx", (), iter(()))
    options = replace(options, separator=",")
    if schema.header_is_named and not named_header(sheet.head, schema.text_names, ","):
        options = replace(options, header_line=0)
    layout = find_layout(file, sheet.head, schema, options)
    columns = Columns(file, layout.names, schema, options)
    return Table(file.name, "xlsx", tuple(columns.kept), _rows(file, sheet, layout, columns))


def _rows(file: BinaryFile, sheet: _Sheet, layout: Layout, columns: Columns) -> Iterator[Row]:
    start, end = sheet.margin, sheet.margin + len(layout.names)
    for line, whole in sheet.rows:
        if line < layout.line + layout.has_header:
            continue
        if _filled(whole[:start] + whole[end:]):
            file.warn(_OUTSIDE, line)
        cells = _padded(whole, end)[start:end]
        texts = [cell.text for cell in cells]
        if layout.is_repeated_by(texts):
            file.warn(REPEATED_HEADER, line)
        elif _filled(cells):
            row = columns.row(line, texts)
            yield replace(row, problem=row.problem or _doubt(file, line, cells, columns))


def _doubt(file: BinaryFile, line: int, cells: list[Cell], columns: Columns) -> str | None:
    """Warns of what is likely to be right, and returns why the row cannot be run."""
    for field, index in columns.fields.items():
        text, holds, has_lost_apostrophe = cells[index]
        column = f"the column {quoted(columns.names[index])}"
        if holds == NUMBER:
            file.warn(f"in {column}, {_NUMBER_AS_TEXT}", line)
        elif holds:
            return f"{column} holds {holds} ({quoted(text)}), and not text; {_AS_TEXT}"
        elif has_lost_apostrophe:
            file.warn(f"in {column}, {_APOSTROPHE}", line)
        elif field == "context" and not text:
            file.warn(f"{column} is empty; of merged cells, only the first has their text", line)
    if any(cells[index].holds == UNSAVED for index in columns.kept.values()):
        file.warn(_UNSAVED, line)
    return None


def _filled(cells: list[Cell]) -> list[int]:
    return [index for index, cell in enumerate(cells) if cell.text.strip()]


def _padded(cells: list[Cell], width: int) -> list[Cell]:
    return cells + [Cell()] * (width - len(cells))
