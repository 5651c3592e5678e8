"""Recognises files that are not plain text, and says how to get the text out of them."""

import re
from typing import NamedTuple


class Binary(NamedTuple):
    what: str
    way_out: str


PDF = Binary("a PDF", "extract its text first, for example with pdftotext")
ZIP = Binary(
    "a Word document, an Excel workbook or another archive",
    "save or unpack it as plain text (.txt) or as CSV",
)
OLD_OFFICE = Binary(
    "an Office file that is in an old format, or has a password",
    "save it as plain text (.txt) or as CSV",
)

_SIGNATURES = {
    rb"(\xef\xbb\xbf)?\s*%PDF-\d": PDF,
    rb"PK\x03\x04": ZIP,
    rb"\xd0\xcf\x11\xe0": OLD_OFFICE,
    rb"\{\\rtf": Binary("a Rich Text document", "save it as plain text (.txt)"),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\x00|MM\x00\*": Binary(
        "an image", "use OCR, as by tesseract"
    ),
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": Binary("a compressed file", "unpack it"),
    rb"PAR1\x15": Binary("a Parquet table", "export it as CSV or JSON Lines"),
    rb"SQLite format 3\x00": Binary("an SQLite database", "export the table as CSV"),
}

# Tabs, line ends, form feeds and colour codes occur in text; the other control bytes hardly do.
_STRAY = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_MAX_STRAY_SHARE = 0.03  # Random bytes have 0.1.


def recognise(head: bytes) -> Binary | None:
    return next((kind for start, kind in _SIGNATURES.items() if re.match(start, head)), None)


def looks_binary(text: str) -> bool:
    return len(_STRAY.findall(text)) > _MAX_STRAY_SHARE * len(text)
