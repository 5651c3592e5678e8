"""A sheet's cells as text, and how far each can be trusted to be what was typed."""

import re
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any, NamedTuple

# Excel escapes control characters. openpyxl's own `unescape` would also take a typed _x0041_.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")
_PLAIN_FORMATS = ("General", "@", "0")
_PADDED_FORMAT = re.compile(r"0{2,}|0+\.0+")

NUMBER = "a number"
UNSAVED = "a formula with no saved value"


class Cell(NamedTuple):
    text: str = ""
    holds: str | None = None  # What the spreadsheet has made of it, if it is not text.
    has_lost_apostrophe: bool = False  # A sheet takes a typed 'tis as an order to keep tis as text.


def sheet_rows(values: Any, formulas: Any) -> Iterator[tuple[int, list[Cell]]]:
    """Each row by its number. openpyxl shows either of a formula and its value, so takes both."""
    for sheet in values, formulas:
        sheet.reset_dimensions()  # Some programs understate them, and the rest would be cut.
    for line, pair in enumerate(zip(values.rows, formulas.rows, strict=True), start=1):
        yield line, [_cell(*each) for each in zip(*pair, strict=True)]


def _cell(cell: Any, source: Any) -> Cell:
    value, is_formula = cell.value, source.data_type == "f"
    if value is None:
        if is_formula and cell.data_type != "str":  # That is a value of "".
            return Cell(getattr(source.value, "text", str(source.value)), UNSAVED)
        return Cell()
    if isinstance(value, str):
        text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        is_word = text[:1].isalpha() and text.upper() not in ("TRUE", "FALSE")
        is_marked = is_word and cell.has_style and bool(cell.style_array.quotePrefix)
        return Cell(text, "an error" if cell.data_type == "e" else None, is_marked)
    shown = _shown(value, cell.number_format)
    return Cell(shown.text, "a formula's result") if is_formula else shown


def _shown(value: Any, number_format: str) -> Cell:
    if isinstance(value, bool):
        return Cell(str(value).upper(), "a truth value")
    if not isinstance(value, int | float):
        is_day = isinstance(value, datetime) and value.time() == time()
        return Cell(str(value.date() if is_day else value), "a date or a time")
    text = f"{value:.15g}" if isinstance(value, float) else str(value)  # A sheet shows 15 digits.
    if _PADDED_FORMAT.fullmatch(number_format):
        decimals = len(number_format.partition(".")[2])
        padded = f"{value:0{len(number_format)}.{decimals}f}"
        return Cell(padded if float(padded) == value else text, NUMBER)
    return Cell(text, NUMBER if number_format in _PLAIN_FORMATS else "a formatted number")
