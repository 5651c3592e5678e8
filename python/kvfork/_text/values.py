"""The numbers and dates that a text writes, each as (its spelling, its JSON)."""

import re
from collections.abc import Iterator
from decimal import Decimal

# Powers of ten. The letters count only after a currency's sign.
_SCALES = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "bn": 9}
_SCALES |= {"trillion": 12, "k": 3, "m": 6, "b": 9}
_SCALE_WORDS = "|".join(word for word in _SCALES if len(word) > 1)
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])[-−]|minus |negative )?(?P<currency>[$£€¥₹])?"
    r"(?P<whole>\d\d?(?:,\d\d)+,\d{3}(?!\d)"  # As in India.
    r"|[1-9]\d{0,2}(?P<gap>[,.'’ \u00a0\u202f])\d{3}(?:(?P=gap)\d{3})*(?!\d)"
    r"|\d+|(?<![\w.])(?=\.\d))"
    rf"(?:[.,](?P<fraction>\d+))?(?: ?(?P<scale>{_SCALE_WORDS}|(?(currency)[kmb]|(?!)))\b)?",
    re.ASCII | re.IGNORECASE,
)
_IN_WORDS = re.compile(rf"(?<!\d )\b(?:{_SCALE_WORDS}|a half|a quarter|half an?)\b", re.IGNORECASE)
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
        whole, scale = found["whole"], _SCALES.get((found["scale"] or "").lower(), 0)
        readings = [f"0{re.sub(r'[^0-9]', '', whole)}.{found['fraction'] or ''}"]
        if whole.count(".") == 1 and not found["fraction"]:
            readings.insert(0, whole)
        for reading in readings:
            number = f"{Decimal(f'{reading}e{scale}'):f}"  # Arithmetic would round a long one.
            number = number.rstrip("0").rstrip(".") if "." in number else number
            if found["sign"]:
                yield found[0], f"-{number}"
            yield text[found.start("whole") : found.end()], number  # It may be an item's dash.
        if found["gap"] == " ":  # They may be several, as in "on May 5 100 people came".
            yield from ((part, str(int(part))) for part in whole.split())


def has_number_in_words(text: str) -> bool:
    """Other than a whole one below a hundred."""
    return bool(_IN_WORDS.search(text))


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
