"""Splits lines into cells, going on after a record that is badly quoted."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kvfork.cli.text_files import MAX_CHARACTERS, Line

# For a table of one column, where a comma is only a comma. Decoded text never holds a surrogate.
NO_SEPARATOR = "\udfff"


class Record(NamedTuple):
    line: int
    cells: list[str]
    problem: str | None = None

    @property
    def filled(self) -> int:
        """How many cells have something in them."""
        return sum(bool(cell.strip()) for cell in self.cells)


def records(lines: Iterable[Line], separator: str, *, padded: bool = False) -> Iterator[Record]:
    """`padded` says that the spaces after a separator are not part of the cell."""
    csv.field_size_limit(MAX_CHARACTERS)
    source = iter(lines)
    taken: list[Line] = []  # The lines of the record being parsed.
    put_back: deque[Line] = deque()

    def feed() -> Iterator[str]:
        while line := put_back.popleft() if put_back else next(source, None):
            taken.append(line)
            yield line.text

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=separator, skipinitialspace=padded, strict=True
            ):
                problem = next((line.problem for line in taken if line.problem), None)
                yield Record(taken[0].number, cells, problem)
                taken.clear()
            return
        except csv.Error as error:
            problem = (
                f"this is not valid CSV ({error}); put the whole cell in quotes, "
                "and double each quote inside it"
            ).replace(f"'{NO_SEPARATOR}'", "a line end")
            yield Record(taken[0].number, [], problem)
            # A quote that is left open swallows the rows after it, which are likely to be sound.
            put_back.extendleft(reversed(taken[1:]))
            taken.clear()
