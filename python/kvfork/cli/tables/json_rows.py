"""Rows from JSON Lines, from one JSON array, or from indented objects one after another."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from kvfork.cli import terminal
from kvfork.cli.tables.rows import ID, ReadOptions, Row, Schema, Table, folded
from kvfork.cli.text_files import MAX_CHARACTERS, Line

MAX_DEPTH = 64
_MAX_WARNINGS = 20

# A string (even one left open), a bracket, a comma, or a bare word or number.
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{},]|[^\s"\[\]{},]+')


def read_json(name: str, lines: Iterator[Line], schema: Schema, options: ReadOptions) -> Table:
    sorter = _FieldSorter(name, schema, options)
    return Table(name, "json", sorter.kept_names, map(sorter.row, _values(lines)))


def _values(lines: Iterator[Line]) -> Iterator[Line]:
    """The source text of each row, numbered by the line that it starts on."""
    filled = (line for line in lines if line.text.strip())
    if first := next(filled, None):
        start = first.text.strip()
        filled_lines = chain([first], filled)
        spans_lines = start == "{" or start.startswith("[")
        yield from _split_values(filled_lines) if spans_lines else filled_lines


def _split_values(lines: Iterator[Line]) -> Iterator[Line]:
    """Splits by counting brackets, so memory stays flat and a bad value spoils only itself."""
    in_array = False
    depth = size = number = 0
    parts: list[str] = []
    problem = None
    for line in lines:
        start = 0
        for match in _TOKEN.finditer(line.text):
            token = match[0]
            if depth == 0:
                if token == ",":
                    continue
                if token == ("]" if in_array else "["):
                    in_array = not in_array
                    continue
                number, start, parts, size, problem = line.number, match.start(), [], 0, None
            depth = max(0, depth + (token in ("[", "{")) - (token in ("]", "}")))
            if depth == 0:
                parts.append(line.text[start : match.end()])
                yield Line(number, "".join(parts), problem or line.problem)
        if depth > 0:
            parts.append(line.text[start:])
            size += len(parts[-1])
            problem = problem or line.problem
            if size > MAX_CHARACTERS:
                break
    if depth > 0:
        yield Line(number, "", "this row is never closed, so nothing after it could be read")
    elif in_array:
        yield Line(line.number, "", "the array has no closing ]; the file may have been cut short")


class _FieldSorter:
    """Sorts a row's fields into those that the command reads, keeps and ignores."""

    def __init__(self, name: str, schema: Schema, options: ReadOptions) -> None:
        self._name = name
        self._schema = schema
        self._kept = {folded(kept): kept for kept in (ID, *options.keep)}
        self._unmentioned = set(map(folded, options.drop))
        for dropped in self._unmentioned:
            self._kept.pop(dropped, None)
        self._fields = {
            field: field for field in schema.fields - self._unmentioned - set(options.columns)
        }
        self._fields |= {folded(column): field for field, column in options.columns.items()}
        self._text_names = () if schema.text in options.columns else schema.text_names
        self._warnings = 0
        self.kept_names = tuple(self._kept.values())

    def row(self, source: Line) -> Row:
        if source.problem:
            return Row(source.number, problem=source.problem)
        try:
            values = self._parse(source.text)
        except json.JSONDecodeError as error:
            where = f"line {source.number + error.lineno - 1}, " if error.lineno > 1 else ""
            reason = f"{error.msg.removesuffix(' at')} at {where}column {error.colno}"
            return Row(source.number, problem=f"this is not valid JSON ({reason})")
        except ValueError as error:
            return Row(source.number, problem=str(error))

        text_name = next((name for name in self._text_names if name in values), None)
        fields = {}
        for name, value in values.items():
            field = self._schema.text if name == text_name else self._fields.get(name)
            if field is None:
                self._warn_unless_kept(name, source.number)
            elif value is not None:  # Tables exported as JSON have null for "not set".
                fields[field] = _whole_if_exact(value)
        kept = {kept: values[name] for name, kept in self._kept.items() if name in values}
        return Row(source.number, fields, kept)

    def _parse(self, text: str) -> dict[str, Any]:
        if _is_too_deep(text):
            raise ValueError(f"a row may nest {MAX_DEPTH} levels deep at most")
        value = json.loads(text.rstrip(), object_pairs_hook=_without_repeats)
        if isinstance(value, str):
            return {self._schema.text: value}
        if not isinstance(value, dict):
            raise ValueError(f'a row is an object, as in {{"{self._schema.text}": "..."}}')
        return _without_repeats([(folded(name), item) for name, item in value.items()])

    def _warn_unless_kept(self, name: str, line: int) -> None:
        if name in self._kept or name in self._unmentioned or self._warnings > _MAX_WARNINGS:
            return
        self._unmentioned.add(name)
        self._warnings += 1
        terminal.warn(
            f"{self._name}, line {line}: the field {name!r} is ignored (--keep passes it through)"
            if self._warnings <= _MAX_WARNINGS
            else f"{self._name} has more fields that are ignored"
        )


def _whole_if_exact(value: Any) -> Any:
    """pandas writes 20 as 20.0 once a column has a gap in it."""
    exact = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if exact else value


def _is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    depth = 0
    for match in _TOKEN.finditer(text):
        depth += (match[0] in ("[", "{")) - (match[0] in ("]", "}"))
        if depth > MAX_DEPTH:
            return True
    return False


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise ValueError(f"the field {name!r} is given twice")
        values[name] = value
    return values
