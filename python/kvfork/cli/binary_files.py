"""Recognises files that are not plain text, and says how to get the text out of them."""

import re
from pathlib import Path

from kvfork.cli.failures import CommandError

_SAVE_AS_TEXT = "save it as plain text (.txt)"
_SAVE_AS_CSV = "save it as CSV"
_WORD = ("a Word document", _SAVE_AS_TEXT)
_EXCEL = ("an Excel workbook", _SAVE_AS_CSV)
_IMAGE = ("an image", "extract its text with an OCR program, such as tesseract")
_COMPRESSED = ("a compressed file", "unpack it, or pipe it in and give - as the file")

_SIGNATURES = {
    rb"%PDF-\d": ("a PDF", "extract its text first, for example with pdftotext"),
    rb"\{\\rtf": ("a Rich Text document", _SAVE_AS_TEXT),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\x00|MM\x00\*": _IMAGE,
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": _COMPRESSED,
    rb"PAR1\x15": ("a Parquet table", "export it as CSV or JSON Lines"),
    rb"SQLite format 3\x00": ("an SQLite database", "export the table as CSV"),
}

# Office formats share two containers, zip and OLE, so only the suffix tells them apart.
_CONTAINERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_CONTAINED = {
    ".doc": _WORD,
    ".docx": _WORD,
    ".xls": _EXCEL,
    ".xlsx": _EXCEL,
    ".odt": ("an OpenDocument text", _SAVE_AS_TEXT),
    ".ods": ("an OpenDocument spreadsheet", _SAVE_AS_CSV),
    ".epub": ("an e-book", "convert it to plain text, for example with pandoc"),
}
_UNKNOWN_CONTAINER = ("an Office document or a zip archive", "save or unpack it as text or CSV")

# Tabs, line ends, form feeds and colour codes occur in text; the other control bytes hardly do.
_STRAY = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_MAX_STRAY_SHARE = 0.03  # Random bytes have 0.1.


def refuse_known_format(head: bytes, name: str) -> None:
    found = next((found for start, found in _SIGNATURES.items() if re.match(start, head)), None)
    if head.startswith(_CONTAINERS):
        found = _CONTAINED.get(Path(name).suffix.lower(), _UNKNOWN_CONTAINER)
    if found:
        raise CommandError(f"{name} is {found[0]}, not plain text: {found[1]}")


def is_saved_prefix(path: Path) -> bool:
    """Whether a file has our suffix, or starts as safetensors does: a 64-bit size, then JSON."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".kvf" or file.read(10)[4:] == b'\0\0\0\0{"'


def looks_binary(text: str) -> bool:
    return len(_STRAY.findall(text)) > _MAX_STRAY_SHARE * len(text)
