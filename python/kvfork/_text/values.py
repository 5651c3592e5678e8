"""The numbers and dates that a text writes, each as (its spelling, its JSON)."""

import re
from collections.abc import Iterator
from decimal import Decimal

_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}  # Powers of ten.
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])[-−][^\w\s]?)?"  # A currency's symbol may follow it.
    r"(?P<whole>[1-9]\d{0,2}(?P<gap>[,.'’ \u00a0\u202f])\d{3}(?:(?P=gap)\d{3})*(?!\d)|\d+)"
    rf"(?:[.,](?P<fraction>\d+))?(?: (?P<scale>{'|'.join(_SCALES)}))?",
    re.ASCII,
)
_LONG_NUMBER = re.compile(r"\d[\d,]*\d")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4})"
_DATES = [
    rf"{_DAY}(?: of)?\s{_MONTH},?\s{_YEAR}",
    rf"{_MONTH}\s{_DAY},?\s{_YEAR}",
    rf"{_YEAR}[-/](?P<month>\d\d?)[-/]{_DAY}",
    rf"{_DAY}[-/.](?P<month>\d\d?)[-/.]{_YEAR}",
    rf"(?P<month>\d\d?)/{_DAY}/{_YEAR}",
]


def numbers_in(text: str) -> Iterator[tuple[str, str]]:
    """One that can be read in two ways comes twice, the English way first."""
    for found in _NUMBER.finditer(text):
        whole, scale = found["whole"], _SCALES.get(found["scale"], 0)
        readings = [f"{re.sub(r'[^0-9]', '', whole)}.{found['fraction'] or ''}"]
        if whole.count(".") == 1 and not found["fraction"]:
            readings.insert(0, whole)
        for reading in readings:
            number = f"{Decimal(f'{reading}e{scale}'):f}"  # Arithmetic would round a long one.
            number = number.rstrip("0").rstrip(".") if "." in number else number
            if found["sign"]:
                yield found[0], f"-{number}"
            yield text[found.start("whole") : found.end()], number  # It may be an item's dash.


def dates_in(text: str) -> Iterator[tuple[str, str]]:
    """They may not exist. One in digits that can be read in two ways comes twice."""
    for pattern in _DATES:
        for found in re.finditer(rf"\b{pattern}\b", text, re.IGNORECASE | re.ASCII):
            month = found["month"].lower()
            number = _MONTHS.index(month) + 1 if month in _MONTHS else int(month)
            yield found[0], f'"{found["year"]}-{number:02}-{int(found["day"]):02}"'


def long_numbers_in(text: str) -> set[str]:
    """Those of two digits or more, as they are written but for commas."""
    return {digits.replace(",", "") for digits in _LONG_NUMBER.findall(text)}
