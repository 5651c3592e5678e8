"""Recognises files that are not plain text, and says how to get the text out of them."""

import re
from pathlib import PurePath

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
_STRAY_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_MAX_STRAY_SHARE = 0.03  # Random bytes have 0.1.


def known_format(head: bytes, name: str) -> tuple[str, str] | None:
    """What a file that starts with `head` is, and the way out, if it is a format that we know."""
    if head.startswith(_CONTAINERS):
        return _CONTAINED.get(PurePath(name).suffix.lower(), _UNKNOWN_CONTAINER)
    return next((found for start, found in _SIGNATURES.items() if re.match(start, head)), None)


def is_saved_prefix(head: bytes, name: str) -> bool:
    """Whether a file has our suffix, or starts as safetensors does: a 64-bit size, then JSON."""
    return PurePath(name).suffix.lower() == ".kvf" or head[4:10] == b'\0\0\0\0{"'


def looks_binary(head: bytes) -> bool:
    """For bytes that are not UTF-16 or UTF-32, whose zeros would count against them."""
    return len(_STRAY_BYTE.findall(head)) > _MAX_STRAY_SHARE * len(head)
