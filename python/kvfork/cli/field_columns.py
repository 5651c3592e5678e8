"""The columns in which `extract` puts each field: its value, its source and the source's page."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import kvfork
from kvfork._batch.jobs import Record
from kvfork.cli import terminal
from kvfork.cli.tables.formats import ERROR
from kvfork.cli.tables.resume import KEY
from kvfork.cli.tables.rows import folded, quoted

DOCUMENT = "document"
WARNINGS = "warnings"

_SUFFIXES = ("", "_source", "_page")


class FieldColumns:
    """Where two columns would have one name, the later gets a number, as in `error_2`.

    The table's own come first, then the values. Names are compared as a spreadsheet's user would.
    """

    def __init__(self, fields: Iterable[str]) -> None:
        self._columns: dict[str, list[str]] = {field: [] for field in fields}
        wanted = [(field, field + suffix) for suffix in _SUFFIXES for field in self._columns]
        taken = {DOCUMENT, WARNINGS, ERROR, KEY}
        spoken_for = {folded(name) for _, name in wanted}
        for field, name in wanted:
            column = name
            if folded(name) in taken:
                numbered = (f"{name}_{number}" for number in count(2))
                column = next(x for x in numbered if folded(x) not in taken | spoken_for)
                terminal.note(
                    f"the column {quoted(name)} is taken, so the field {quoted(field)} has "
                    f"{quoted(column)} in its place"
                )
            taken.add(folded(column))
            self._columns[field].append(column)
        self.kinds = {
            column: kind
            for columns in self._columns.values()
            for column, kind in zip(columns, (Any, str, int), strict=True)
        }

    def record(self, extraction: kvfork.Extraction) -> Record:
        record = {}
        for field, (value, text, page) in self._columns.items():
            source = extraction.sources.get(field)
            record[value] = extraction.values.get(field)
            record[text], record[page] = (source.text, source.page) if source else (None, None)
        return record
