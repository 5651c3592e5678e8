"""Splits lines into cells, with the csv module."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kvfork.cli.limits import MAX_CHARACTERS
from kvfork.cli.text_files import Line

# For a table of one column, where a comma is only a comma. Decoded text never holds a surrogate.
NO_SEPARATOR = "\udfff"


class CsvRecord(NamedTuple):
    line: int
    typed: str
    cells: list[str]
    problem: str | None

    @property
    def filled(self) -> int:
        """How many cells have something in them."""
        return len(list(filter(str.strip, self.cells)))


def csv_records(
    lines: Iterable[Line], separator: str, padded: bool = False, quotes: bool = True
) -> Iterator[CsvRecord]:
    """`padded` says that the spaces after a separator are not part of the cell."""
    csv.field_size_limit(MAX_CHARACTERS)
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": padded, "strict": True}
    dialect["quoting"] = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    source, taken, put_back = iter(lines), list[Line](), deque[Line]()

    def texts() -> Iterator[str]:
        while line := put_back.popleft() if put_back else next(source, None):
            taken.append(line)
            yield line.text
            if put_back:  # These lines were swallowed once. Doing so again would be quadratic.
                raise csv.Error("a quote is left open")

    while True:
        try:
            cells = next(csv.reader(texts(), **dialect))
            problem = next((line.problem for line in taken if line.problem), None)
        except StopIteration:
            return
        except csv.Error as error:
            put_back.extendleft(reversed(taken[1:]))  # They are likely to be sound rows.
            del taken[1:]
            cells, reason = [], str(error).replace(f"'{NO_SEPARATOR}'", "a line end")
            problem = (
                f"this is not valid CSV ({reason}); put the whole cell in quotes and double each "
                "quote inside it, or give --no-quotes if all quotes are text"
            )
        yield CsvRecord(taken[0].number, "".join(line.text for line in taken), cells, problem)
        taken.clear()
