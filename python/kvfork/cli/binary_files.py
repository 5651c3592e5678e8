"""Recognises files that are not plain text, and says how to get the text out of them."""

import re
from pathlib import Path

from kvfork.cli.failures import CommandError

_SIGNATURES = {
    rb"%PDF-\d": ("a PDF", "extract its text first, for example with pdftotext"),
    rb"\{\\rtf": ("a Rich Text document", "save it as plain text (.txt)"),
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": (
        "a Word document, an Excel workbook or another archive",
        "save or unpack it as plain text (.txt) or as CSV",
    ),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\x00|MM\x00\*": ("an image", "use OCR, as by tesseract"),
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": ("a compressed file", "unpack it"),
    rb"PAR1\x15": ("a Parquet table", "export it as CSV or JSON Lines"),
    rb"SQLite format 3\x00": ("an SQLite database", "export the table as CSV"),
}

# Tabs, line ends, form feeds and colour codes occur in text; the other control bytes hardly do.
_STRAY = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_MAX_STRAY_SHARE = 0.03  # Random bytes have 0.1.


def refuse_known_format(head: bytes, name: str) -> None:
    for start, (what, way_out) in _SIGNATURES.items():
        if re.match(start, head):
            raise CommandError(f"{name} is {what}, not plain text: {way_out}")


def is_saved_prefix(path: Path) -> bool:
    """Whether a file has our suffix, or starts as safetensors does: a 64-bit size, then JSON."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".kvf" or file.read(10)[4:] == b'\0\0\0\0{"'


def looks_binary(text: str) -> bool:
    return len(_STRAY.findall(text)) > _MAX_STRAY_SHARE * len(text)
