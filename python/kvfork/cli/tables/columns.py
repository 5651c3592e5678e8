"""Which of a table's columns are fields, and which pass through."""

from collections.abc import Sequence
from typing import Any

from kvfork._files.remarks import Remarks
from kvfork.cli import terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.limits import MAX_REPORTS
from kvfork.cli.tables.rows import ID, ReadOptions, Row, Schema, folded, quoted

REPEATED_HEADER = "the header comes again, as in files that were joined; each repeat is skipped"


class Columns:
    def __init__(
        self, file: Remarks, names: list[str], schema: Schema, options: ReadOptions
    ) -> None:
        self._table = table = file.name
        self._schema = schema
        self.names = [name or f"column_{index + 1}" for index, name in enumerate(names)]
        self._indices: dict[str, int] = {}
        for index, name in enumerate(self.names):
            if self._indices.setdefault(folded(name), index) != index:
                raise CommandError(f"{table} has two columns named {quoted(name)}: rename one")

        self.fields = {field: self._index(column) for field, column in options.columns.items()}
        if schema.text not in self.fields:
            self.fields[schema.text] = self._find_text(schema.text_names)

        asked_for = set(map(self._index, options.keep))
        left_out = set(self.fields.values()) - asked_for | set(map(self._index, options.drop))
        self.kept = {
            ID if folded(name) == ID else name: index
            for index, name in enumerate(self.names)
            if index not in left_out
        }
        self.used = sorted({*self.fields.values(), *self.kept.values()})
        for name, index in self.kept.items():
            if folded(name) in schema.fields and index not in asked_for:
                way_out = "give the rows as JSON Lines"
                if folded(name) in schema.column_fields:
                    way_out = f"give --{folded(name)}-column {name!r}"
                file.warn(
                    f"the column {name!r} only passes through; to set it for each row, {way_out}"
                )

    def row(self, line: int, given: Sequence[Any]) -> Row:
        """Only Parquet has cells that are not strings."""
        width = len(self.names)
        cells = [*given, *[""] * (width - len(given))]
        kept = {name: cells[index] for name, index in self.kept.items()}
        fields = {field: cells[index] for field, index in self.fields.items()}
        fields = {field: "" if cell is None else cell for field, cell in fields.items()}
        text, problem = fields[self._schema.text], None
        if is_shifted := any(map(str.strip, cells[width:])):
            problem = (
                f"the row has {len(cells):,} cells but the table has "
                f"{terminal.counted(width, 'column')}; put quotes around a cell "
                "that holds the separator"
            )
        elif self._schema.needs_text and isinstance(text, str) and not text.strip():
            problem = f"the column {quoted(self.names[self.fields[self._schema.text]])} is empty"
        return Row(line, fields, kept, problem, is_shifted=is_shifted)

    def _index(self, name: str) -> int:
        if folded(name) not in self._indices:
            raise WrongCallError(f"{self._table} has no column {name!r}. {self._listing()}")
        return self._indices[folded(name)]

    def _find_text(self, text_names: tuple[str, ...]) -> int:
        found = [self._indices[name] for name in text_names if name in self._indices]
        if len(found) == 1:
            return found[0]
        if len(self.names) == 1:
            return 0
        flag = "--text-column"
        if "word" in self._indices:
            flag += " (for a corpus with a word in each row, use surprisal --word-column)"
        raise WrongCallError(
            f"{self._table}: say which column holds the text with {flag}. {self._listing()}"
        )

    def _listing(self) -> str:
        listed, more = self.names[:MAX_REPORTS], len(self.names) - MAX_REPORTS
        names = ", ".join(map(quoted, listed)) + (f" and {more:,} more" if more > 0 else "")
        return (
            f"Its columns are {names}; "
            "if they are not, use --separator, --header-line or --input-format"
        )
