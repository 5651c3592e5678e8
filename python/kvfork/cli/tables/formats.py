"""How a record of results is spelled in JSON Lines and in CSV, and how it is read back."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from kvfork.cli.limits import MAX_CHARACTERS
from kvfork.cli.strict_json import to_json

Record = Mapping[str, Any]
ERROR = "error"  # Every record has it; it is null unless the row failed.

_SIGN = r"[-+=@\uff0b\uff0d\uff1d\uff20]"
_FORMULA = re.compile(rf"[\t\r]|\s*{_SIGN}")
# Some spreadsheets split an unquoted cell at semicolons and tabs too.
_FORMULA_IF_SPLIT = re.compile(rf"[;\t] *{_SIGN}")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


class Format(Protocol):
    header: bytes

    def encode(self, record: Record) -> bytes: ...

    def decode(self, lines: Iterable[bytes]) -> Iterator[tuple[Record, int]]:
        """Yields each whole record after the header, with its size in bytes.

        Stops at a last record that was cut short. Raises ValueError for what we did not write.
        """


class JsonLines:
    header = b""

    def encode(self, record: Record) -> bytes:
        return to_json(record).encode() + b"\n"

    def decode(self, lines: Iterable[bytes]) -> Iterator[tuple[Record, int]]:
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


class Csv:
    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        # Without the mark, Excel takes UTF-8 for the system's legacy encoding.
        self.header = "\ufeff".encode() + _csv_line(columns)

    def encode(self, record: Record) -> bytes:
        return _csv_line(record.get(column) for column in self._columns)

    def decode(self, lines: Iterable[bytes]) -> Iterator[tuple[Record, int]]:
        csv.field_size_limit(MAX_CHARACTERS)
        parts, quotes = [], 0
        for line in lines:
            parts.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0 and line.endswith(b"\n"):  # Otherwise a cell goes on.
                data = b"".join(parts)
                try:
                    cells = next(csv.reader([data.decode()]))
                except csv.Error:
                    raise ValueError("not CSV") from None
                yield dict(zip(self._columns, cells, strict=True)), len(data)
                parts.clear()


def _csv_line(values: Iterable[Any]) -> bytes:
    cells, line = list(map(_csv_cell, values)), io.StringIO()
    quote_all = any(map(_FORMULA_IF_SPLIT.search, cells))
    csv.writer(line, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL).writerow(cells)
    return line.getvalue().encode(errors="backslashreplace")


def _csv_cell(value: Any) -> str:
    if not isinstance(value, str):
        text = to_json(value)
        return "" if text == "null" else text
    # Spreadsheets and pandas end a cell at a NUL, so it becomes the symbol for one.
    text = value.replace("\0", "\u2400")
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
