"""Splits lines into cells, going on after a record that is badly quoted."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from kvfork.cli.limits import MAX_CHARACTERS, MAX_PARTS
from kvfork.cli.text_files import Line

# For a table of one column, where a comma is only a comma. Decoded text never holds a surrogate.
NO_SEPARATOR = "\udfff"


@dataclass
class CsvRecord:
    line: int
    cells: list[str]
    problem: str | None = None

    @cached_property
    def filled(self) -> int:
        """How many cells have something in them."""
        return len(list(filter(str.strip, self.cells)))


def csv_records(
    lines: Iterable[Line], separator: str, *, padded: bool = False
) -> Iterator[CsvRecord]:
    """`padded` says that the spaces after a separator are not part of the cell."""
    csv.field_size_limit(MAX_CHARACTERS)
    source = _Source(lines, separator)
    while True:
        try:
            for cells in csv.reader(
                source.texts(), delimiter=separator, skipinitialspace=padded, strict=True
            ):
                taken = source.accept()
                problem = next((line.problem for line in taken if line.problem), None)
                yield CsvRecord(taken[0].number, cells, problem)
            return
        except csv.Error as error:
            problem = (
                f"this is not valid CSV ({error}); put the whole cell in quotes, "
                "and double each quote inside it"
            ).replace(f"'{NO_SEPARATOR}'", "a line end")
            yield CsvRecord(source.reject(), [], problem)
        except _TooLarge as error:
            yield CsvRecord(source.reject(), [], str(error))


class _TooLarge(Exception):
    pass


class _Source:
    """Gives the parser its lines, and takes back those that a bad record swallowed."""

    def __init__(self, lines: Iterable[Line], separator: str) -> None:
        self._lines = iter(lines)
        self._separator = separator
        self._taken: list[Line] = []  # The lines of the record being parsed.
        self._put_back: deque[Line] = deque()

    def texts(self) -> Iterator[str]:
        characters = parts = 0
        while True:
            if not self._taken:
                characters = parts = 0
            elif self._put_back:
                # A quote is open, as it was when the next line was swallowed, so the record would
                # fail as that one did. Finding that out again would make the work quadratic.
                raise csv.Error("a quote is left open")
            line = self._put_back.popleft() if self._put_back else next(self._lines, None)
            if line is None:
                return
            self._taken.append(line)
            characters += len(line.text)
            parts += 1 + line.text.count(self._separator)
            if characters > MAX_CHARACTERS or parts > MAX_PARTS:
                raise _TooLarge(
                    f"the row has more than {MAX_CHARACTERS:,} characters or {MAX_PARTS:,} "
                    "cells and lines; look for a quote that is left open, or split it up"
                )
            yield line.text

    def accept(self) -> list[Line]:
        taken, self._taken = self._taken, []
        return taken

    def reject(self) -> int:
        """Returns the record's first line. Those after it are likely to be sound rows."""
        first, *swallowed = self.accept()
        self._put_back.extendleft(reversed(swallowed))
        return first.number
