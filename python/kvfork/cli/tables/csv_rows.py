"""Rows from a table: which columns are fields, and which pass through."""

from collections.abc import Iterator
from itertools import chain, dropwhile, islice

from kvfork.cli import terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.tables.csv_layout import HEAD_LINES, find_layout
from kvfork.cli.tables.csv_records import Record, records
from kvfork.cli.tables.rows import ID, ReadOptions, Row, Schema, Table, folded
from kvfork.cli.text_files import Line


def read_csv(name: str, lines: Iterator[Line], schema: Schema, options: ReadOptions) -> Table:
    start = options.header_line or 0
    lines = dropwhile(lambda line: line.number < start or not line.text.strip(), lines)
    head = list(islice(lines, HEAD_LINES))
    if start and (not head or head[0].number != start):
        raise WrongCallError(f"--header-line {start}: {name} has nothing on that line")
    if not head:
        return Table(name, "csv", (), iter(()))

    chosen = options.columns.get(schema.text)
    layout = find_layout(name, head, [folded(chosen)] if chosen else schema.text_names, options)
    columns = _Columns(name, layout.names, schema, options)
    body = dropwhile(lambda line: line.number < layout.header_line, chain(head, lines))
    rows = (
        columns.row(record)
        for record in records(body, layout.separator, padded=layout.padded)
        if record.line != layout.header_line and (record.filled or record.problem)
    )
    return Table(name, "csv", tuple(columns.kept), rows)


class _Columns:
    def __init__(self, table: str, names: list[str], schema: Schema, options: ReadOptions) -> None:
        self._table = table
        self._text = schema.text
        self._names = [name or f"column_{index + 1}" for index, name in enumerate(names)]
        self._indices: dict[str, int] = {}
        for index, name in enumerate(self._names):
            if self._indices.setdefault(folded(name), index) != index:
                raise CommandError(f"{table} has two columns named {name!r}: rename one of them")

        self._fields = {field: self._index(column) for field, column in options.columns.items()}
        if schema.text not in self._fields:
            self._fields[schema.text] = self._find_text(schema.text_names)

        asked_for = set(map(self._index, options.keep))
        left_out = set(self._fields.values()) - asked_for | set(map(self._index, options.drop))
        self.kept = {
            ID if folded(name) == ID else name: index
            for index, name in enumerate(self._names)
            if index not in left_out
        }
        for name, index in self.kept.items():
            if folded(name) in schema.fields and index not in asked_for:
                way_out = "give the rows as JSON Lines"
                if folded(name) in schema.column_fields:
                    way_out = f"give --{folded(name)}-column {name!r}"
                terminal.warn(
                    f"{table}: the column {name!r} only passes through; "
                    f"to set it for each row, {way_out}"
                )

    def row(self, record: Record) -> Row:
        if record.problem:
            return Row(record.line, problem=record.problem)
        width = len(self._names)
        cells = record.cells + [""] * (width - len(record.cells))
        kept = {name: cells[index] for name, index in self.kept.items()}
        fields = {field: cells[index] for field, index in self._fields.items()}
        problem = None
        if any(cell.strip() for cell in cells[width:]):
            problem = (
                f"the row has {len(cells)} cells but the table has "
                f"{terminal.counted(width, 'column')}; put quotes around a cell "
                "that holds the separator"
            )
        elif not fields[self._text].strip():
            problem = f"the column {self._names[self._fields[self._text]]!r} is empty"
        return Row(record.line, fields, kept, problem)

    def _index(self, name: str) -> int:
        if folded(name) not in self._indices:
            raise WrongCallError(f"{self._table} has no column {name!r}. {self._listing()}")
        return self._indices[folded(name)]

    def _find_text(self, text_names: tuple[str, ...]) -> int:
        found = [self._indices[name] for name in text_names if name in self._indices]
        if len(found) == 1:
            return found[0]
        if len(self._names) == 1:
            return 0
        raise WrongCallError(
            f"{self._table}: say which column holds the text with --text-column. {self._listing()}"
        )

    def _listing(self) -> str:
        return (
            f"Its columns are {', '.join(map(repr, self._names))}; "
            "if they are not, use --separator, --header-line or --input-format"
        )
