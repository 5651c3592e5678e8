"""Opens a file of rows with the reader for its format, and reads the simplest one itself."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice, tee
from pathlib import PurePath

from kvfork.cli import terminal
from kvfork.cli.failures import WrongCallError
from kvfork.cli.limits import HEAD_LINES
from kvfork.cli.tables import word_groups
from kvfork.cli.tables.binary_file import BinaryFile
from kvfork.cli.tables.csv_layout import named_header, starts_with_header, take_head
from kvfork.cli.tables.csv_rows import read_csv
from kvfork.cli.tables.json_rows import read_json
from kvfork.cli.tables.rows import COLUMN, ReadOptions, Row, Schema, Table, folded
from kvfork.cli.text_files import Line, TextFile, can_reread, open_text

BINARY_FORMATS = ("parquet", "xlsx")
FORMATS = ("lines", "json", "csv", "whole", *BINARY_FORMATS)

_SUFFIXES = {
    "json": (".json", ".jsonl", ".ndjson"),
    "csv": (".csv", ".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "xlsx": (".xlsx", ".xlsm"),
}

_STARTS_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*(["{]|\]?$))')
# A spreadsheet pads its title with separators, and an export starts with comments.
_MAY_BE_TITLE = re.compile(r"#|sep=|.*[,;\t]$")


@contextmanager
def open_table(path: str, schema: Schema, options: ReadOptions) -> Iterator[Table]:
    """Reads only as far as the header; the rows are read as they are asked for."""
    form = options.format or format_by_suffix(path)
    if options.sheet is not None and form != "xlsx":
        raise WrongCallError(f"--sheet is for an .xlsx workbook, which {path} is not: drop it")
    opener = _open_binary if form in BINARY_FORMATS else _open_text
    if options.word_column is None:
        with opener(path, form, schema, options) as table:
            yield table
    else:
        with opener(path, form, *word_groups.word_reading(schema, options)) as table:
            yield word_groups.grouped(table, schema, options)


@contextmanager
def _open_binary(
    path: str, form: str | None, schema: Schema, options: ReadOptions
) -> Iterator[Table]:
    if form == "parquet":
        from kvfork.cli.tables.parquet.rows import open_parquet as opener
    else:
        from kvfork.cli.tables.sheets.rows import open_sheet as opener
    file = BinaryFile(path, "Parquet" if form == "parquet" else "an Excel workbook")
    with ExitStack() as stack:
        if len(options.text_columns) < 2:
            yield stack.enter_context(opener(file, schema, options))
        else:
            yield _interleaved(
                {
                    name: stack.enter_context(opener(file, schema, _only(name, schema, options)))
                    for name in options.text_columns
                }
            )


@contextmanager
def _open_text(
    path: str, form: str | None, schema: Schema, options: ReadOptions
) -> Iterator[Table]:
    with open_text(path, options.encoding) as file:
        if form is None:
            form, lines = _format_by_start(file, schema, options)
        else:
            lines = iter([Line(1, file.read())] if form == "whole" else file)
        read = {"json": read_json, "csv": read_csv}.get(form, _read_lines)
        if len(options.text_columns) < 2 or read is _read_lines:
            yield read(file, lines, schema, options)
        else:
            copies = zip(options.text_columns, tee(lines, len(options.text_columns)), strict=True)
            yield _interleaved(
                {
                    name: read(file, copy, schema, _only(name, schema, options))
                    for name, copy in copies
                }
            )


def count_rows(path: str, schema: Schema, options: ReadOptions) -> int | None:
    """For a progress bar. None for input that can be read only once."""
    if not can_reread(path):
        return None
    with terminal.silenced(), open_table(path, schema, options) as table:
        return sum(1 for _ in table.rows)


def format_by_suffix(path: str) -> str | None:
    suffix = PurePath(path).suffix.lower()
    return next((form for form, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def _only(column: str, schema: Schema, options: ReadOptions) -> ReadOptions:
    """For one of several text columns. No text passes through, unless it is kept."""
    kept = set(map(folded, options.keep))
    texts = [name for name in options.text_columns if folded(name) not in kept]
    columns = {**options.columns, schema.text: column}
    return replace(options, columns=columns, drop=(*options.drop, *texts))


def _interleaved(tables: Mapping[str, Table]) -> Table:
    """One file, as read for each text column. A row's texts follow one another."""
    table = next(iter(tables.values()))
    if COLUMN in map(folded, table.kept_names):
        raise WrongCallError(
            f"{table.name}: {COLUMN!r} cannot pass through, because it names each record's "
            f"--text-column; rename it, or leave it out with --drop {COLUMN}"
        )
    rows = (
        replace(row, kept={**row.kept, COLUMN: name})
        for alike in zip(*(each.rows for each in tables.values()), strict=True)
        for name, row in zip(tables, alike, strict=True)
    )
    return replace(
        table,
        kept_names=(*table.kept_names, COLUMN),
        kept_kinds={**table.kept_kinds, COLUMN: str},
        rows=rows,
        texts_in_row=len(tables),
    )


def _format_by_start(
    file: TextFile, schema: Schema, options: ReadOptions
) -> tuple[str, Iterator[Line]]:
    """Returns the format, and the file's lines from its first that is not empty."""
    lines = iter(file)
    first = next((line for line in lines if line.text.strip()), None)
    if first is None:
        return "csv" if options.word_column else "lines", lines
    lines = chain([first], lines)
    if _STARTS_JSON.match(first.text):
        return "json", lines
    if options.columns or options.separator or options.header_line is not None:
        return "csv", lines
    # A pipe's writer may be waiting for its first result, so look ahead only with a reason.
    looks_ahead = not file.is_pipe or _MAY_BE_TITLE.match(first.text)
    head = take_head(lines if looks_ahead else islice(lines, 1))
    lines = chain(head, lines)
    if starts_with_header(head, schema.text_names):
        file.note("it has a header, so it is a table (--input-format lines makes each line a row)")
        return "csv", lines

    def doubted(line: Line) -> Line:
        is_header = named_header([line], schema.text_names)
        if is_header or "\t" in line.text.strip() or _STARTS_JSON.match(line.text):
            file.warn(
                "this looks like a table or JSON, but each line is read as a text; "
                "--input-format says which it is",
                line.number,
            )
        return line

    return "lines", chain(map(doubted, islice(lines, HEAD_LINES)), lines)


def _read_lines(
    file: TextFile, lines: Iterator[Line], schema: Schema, options: ReadOptions
) -> Table:
    for field in options.columns:
        flag = "--text-column" if field == schema.text else f"--{field}-column"
        terminal.warn(f"{flag} has no effect, because {file.name} is read as plain text")
    for wanted in options.keep:
        if folded(wanted) not in schema.text_names:
            raise WrongCallError(
                f"--keep {wanted}: {file.name} is read as lines, whose only field is "
                f"{schema.text}; use --input-format if it is CSV or JSON"
            )

    def row(line: Line) -> Row:
        # Spaces at the end of a line cannot be seen, yet they change what a model does next.
        text = line.text.rstrip()
        kept = dict.fromkeys(options.keep, text)
        return Row(line.number, {schema.text: text}, kept, line.problem)

    rows = (row(line) for line in lines if line.text.strip())
    return Table(file.name, "lines", options.keep, rows)
