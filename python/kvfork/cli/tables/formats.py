"""How a record of results is spelled in JSON Lines, CSV and TSV, and how it is read back."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from kvfork._batch.jobs import Record
from kvfork._batch.strict_json import NESTING, to_json, tokens
from kvfork.cli.limits import MAX_CHARACTERS

ERROR = "error"  # Every record has it; it is null unless the row failed.

_SIGN = r"[-+=@\uff0b\uff0d\uff1d\uff20]"
_FORMULA = re.compile(rf"[\t\r]|\s*{_SIGN}")
# Some spreadsheets split an unquoted cell at the other separators too. A list of numbers is safe.
_FORMULA_IF_SPLIT = {
    ",": re.compile(rf"[;\t] *{_SIGN}"),
    "\t": re.compile(rf"[;,\t] *(?!-\d[\d.e+-]*[],]){_SIGN}"),
}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


class JsonLines:
    header = b""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns

    def encode(self, record: Record) -> bytes:
        return to_json(record).encode() + b"\n"

    def decode(self, lines: Iterable[bytes]) -> Iterator[tuple[Record, int]]:
        """Each whole record, with its size. Raises ValueError for what we did not write."""
        for line in lines:
            if not line.startswith(b"{"):
                raise ValueError("not an object")
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                if line.endswith(b"\n"):
                    raise ValueError("not JSON") from None
                return
            yield record, len(line)

    def could_start(self, data: bytes, kept: Record) -> bool:
        """Whether a record that passes `kept` through could start with `data`, or be it."""
        opening = self.encode({**kept, "": 0}).removesuffix(b'": 0}\n')
        if not _agree(data, opening):
            return False
        names = [to_json(name) for name in self._columns]
        text, depth, previous = data.decode(errors="ignore").rstrip("\n"), 0, ""
        for token in tokens(text):
            spelled = text[token.start() : token.end()]
            if depth == 1 and previous in ("{", ","):
                if not any(name.startswith(spelled) for name in names):
                    return False
            elif depth == 0 and previous:
                return False
            depth, previous = depth + NESTING.get(spelled, 0), spelled
        return True


class Csv:
    def __init__(self, columns: Sequence[str], separator: str) -> None:
        self._columns = columns
        self._separator = separator
        # Without the mark, Excel takes UTF-8 for the system's legacy encoding.
        self.header = "\ufeff".encode() + self._line(columns)

    def encode(self, record: Record) -> bytes:
        return self._line(record.get(column) for column in self._columns)

    def decode(self, lines: Iterable[bytes]) -> Iterator[tuple[Record, int]]:
        csv.field_size_limit(MAX_CHARACTERS)
        parts, quotes = [], 0
        for line in lines:
            parts.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0 and line.endswith(b"\n"):  # Otherwise a cell goes on.
                data = b"".join(parts)
                try:
                    cells = next(csv.reader([data.decode()], delimiter=self._separator))
                except csv.Error:
                    raise ValueError("not CSV") from None
                yield dict(zip(self._columns, cells, strict=True)), len(data)
                parts.clear()

    def could_start(self, data: bytes, kept: Record) -> bool:
        cells = [kept.get(column) for column in self._columns[: len(kept)]]
        opening = self._line([*cells, "x"]).removesuffix(b"\r\n")
        # Whether every cell is quoted depends on the results.
        return _agree(data.replace(b'"', b""), opening.replace(b'"', b"")[:-1])

    def _line(self, values: Iterable[Any]) -> bytes:
        cells, line = list(map(_csv_cell, values)), io.StringIO()
        quote_all = any(map(_FORMULA_IF_SPLIT[self._separator].search, cells))
        csv.writer(
            line,
            delimiter=self._separator,
            quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL,
        ).writerow(cells)
        return line.getvalue().encode(errors="backslashreplace")


Format: TypeAlias = JsonLines | Csv


def _agree(one: bytes, other: bytes) -> bool:
    return one.startswith(other) or other.startswith(one)


def _csv_cell(value: Any) -> str:
    if not isinstance(value, str):
        text = to_json(value)
        return "" if text == "null" else text
    # Spreadsheets and pandas end a cell at a NUL, so it becomes the symbol for one.
    text = value.replace("\0", "\u2400")
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
