"""Which of a table's columns are fields, and which pass through."""

from collections.abc import Sequence

from kvfork.cli import terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.limits import MAX_REPORTS
from kvfork.cli.tables.rows import ID, ReadOptions, Row, Schema, folded, quoted
from kvfork.cli.text_files import TextFile


class Columns:
    def __init__(
        self, file: TextFile, names: list[str], schema: Schema, options: ReadOptions
    ) -> None:
        self._table = table = file.name
        self._schema = schema
        self._names = [name or f"column_{index + 1}" for index, name in enumerate(names)]
        self._indices: dict[str, int] = {}
        for index, name in enumerate(self._names):
            if self._indices.setdefault(folded(name), index) != index:
                raise CommandError(f"{table} has two columns named {quoted(name)}: rename one")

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
                file.warn(
                    f"the column {name!r} only passes through; to set it for each row, {way_out}"
                )

    def row(self, line: int, given: Sequence[str]) -> Row:
        width = len(self._names)
        cells = [*given, *[""] * (width - len(given))]
        kept = {name: cells[index] for name, index in self.kept.items()}
        fields = {field: cells[index] for field, index in self._fields.items()}
        problem = None
        if any(map(str.strip, cells[width:])):
            problem = (
                f"the row has {len(cells):,} cells but the table has "
                f"{terminal.counted(width, 'column')}; put quotes around a cell "
                "that holds the separator"
            )
        elif self._schema.needs_text and not fields[self._schema.text].strip():
            problem = f"the column {quoted(self._names[self._fields[self._schema.text]])} is empty"
        return Row(line, fields, kept, problem)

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
        listed, more = self._names[:MAX_REPORTS], len(self._names) - MAX_REPORTS
        names = ", ".join(map(quoted, listed)) + (f" and {more:,} more" if more > 0 else "")
        return (
            f"Its columns are {names}; "
            "if they are not, use --separator, --header-line or --input-format"
        )
