"""Rows from JSON: which fields are read, which pass through, and which are ignored."""

from collections.abc import Iterator
from typing import Any

from kvfork._batch.strict_json import JsonError, from_json, without_repeats
from kvfork.cli.limits import MAX_REPORTS
from kvfork.cli.tables.json_values import json_values
from kvfork.cli.tables.rows import ID, ReadOptions, Row, Schema, Table, folded, quoted
from kvfork.cli.text_files import Line, TextFile


def read_json(file: TextFile, lines: Iterator[Line], schema: Schema, options: ReadOptions) -> Table:
    sorter = _FieldSorter(file, schema, options)
    return Table(file.name, "json", sorter.kept_names, map(sorter.row, json_values(lines)))


class _FieldSorter:
    def __init__(self, file: TextFile, schema: Schema, options: ReadOptions) -> None:
        self._file = file
        self._schema = schema
        self._dropped = set(map(folded, options.drop))
        self._kept = {folded(n): n for n in (ID, *options.keep) if folded(n) not in self._dropped}
        self._fields = {name: name for name in schema.fields - self._dropped - set(options.columns)}
        self._fields |= {folded(column): field for field, column in options.columns.items()}
        self._text_names = () if schema.text in options.columns else schema.text_names
        self._ignored: set[str] = set()
        self.kept_names = tuple(self._kept.values())

    def row(self, source: Line) -> Row:
        if source.problem:
            return _failed(source, source.problem)
        try:
            values = self._parse(source)
        except JsonError as error:
            return _failed(source, str(error))

        named = [name for name in self._text_names if name in values]
        text_name = min(named, key=lambda name: values[name] is None, default=None)
        is_text_unnamed = bool(self._text_names) and not named and "messages" not in values
        fields = {}
        for name, value in values.items():
            field = self._schema.text if name == text_name else self._fields.get(name)
            if field is None:
                self._warn_unless_known(name, source.number, is_text_unnamed)
            elif value is not None:  # Tables exported as JSON have null for "not set".
                fields[field] = _whole_if_exact(value)
        kept = {kept: values[name] for name, kept in self._kept.items() if name in values}
        return Row(source.number, fields, kept)

    def _parse(self, source: Line) -> dict[str, Any]:
        value = from_json(source.text, source.number)
        if isinstance(value, str | None):
            return {self._schema.text: value}
        if not isinstance(value, dict):
            raise JsonError(f'a row is an object, as in {{"{self._schema.text}": "..."}}')
        return without_repeats((folded(name), item) for name, item in value.items())

    def _warn_unless_known(self, name: str, line: int, may_be_text: bool) -> None:
        if name not in self._kept and name not in self._dropped:
            if len(self._ignored) < MAX_REPORTS:
                self._ignored.add(name)
            what = f"the field {quoted(name)} is" if name in self._ignored else "more fields are"
            flags = "--text-column names the text's, and --keep" if may_be_text else "--keep"
            self._file.warn(f"{what} ignored ({flags} passes a field through)", line)


def _failed(source: Line, problem: str) -> Row:
    """Says where the row ends, because a lost bracket joins it to those after it."""
    last = source.number + source.text.rstrip().count("\n")
    span = f"; the row runs to line {last}" if last > source.number else ""
    return Row(source.number, problem=problem + span)


def _whole_if_exact(value: Any) -> Any:
    """pandas writes 20 as 20.0 once a column has a gap in it."""
    exact = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if exact else value
