"""How lists and tables are written as text, alike for Word and HTML. Paragraphs are strings."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

SUPERSCRIPT = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")  # Or 10³ would be 103.

_BETWEEN_CELLS = " | "
# A longer row, with several paragraphs in a cell, is there to lay out the page.
_ROW_CHARACTERS = 1000
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}

Cell = list[str]


def struck(text: str) -> str:
    """As in Markdown, lest it pass for what holds."""
    return f"~~{text}~~" if text.strip() else text


def marker(style: str, number: int) -> str:
    """`style` is a list's first marker: 1, a, A, i or I. Any other gives a bullet."""
    if style not in ("1", "a", "A", "i", "I"):
        return "-"
    if style == "1" or not 0 < number < 4000:
        return f"{number}."
    if style in "aA":
        laps, letter = divmod(number - 1, 26)
        return chr(ord(style) + letter) * (laps + 1) + "."
    text = ""
    for letters, worth in _ROMAN.items():
        count, number = divmod(number, worth)
        text += letters * count
    return f"{text.upper() if style == 'I' else text}."


def marked(mark: str, paragraphs: list[str]) -> list[str]:
    return [f"{mark} {paragraphs[0]}", *paragraphs[1:]] if paragraphs else []


def table(rows: Iterable[list[Cell]]) -> Iterator[str]:
    """A row on a line, and the lines in one paragraph."""
    for is_layout, run in groupby(filter(any, rows), _is_layout):
        if is_layout:
            yield from (paragraph for row in run for cell in row for paragraph in cell)
        else:
            yield "\n".join(_BETWEEN_CELLS.join(map(_on_a_line, row)).strip() for row in run)


def _is_layout(row: list[Cell]) -> bool:
    filled = list(filter(None, row))
    if all(len(cell) == 1 and "\n" not in cell[0] for cell in filled):
        return False
    return len(filled) == 1 or sum(len(each) for cell in row for each in cell) > _ROW_CHARACTERS


def _on_a_line(cell: Cell) -> str:
    text = "\n".join(cell).replace(_BETWEEN_CELLS, ", ")  # Those of a table in the cell.
    return re.sub(r"\n+", "; ", re.sub(r"(?<=[.,:;!?])\n+", " ", text))
