"""Tells a file's format, and gives the file to that format's reader."""

import codecs
import io
import re
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from kvfork._files import binary
from kvfork._files.plain_text import PlainText
from kvfork.errors import InputError

Format = Literal["pdf", "word", "html", "mail", "text"]

_SUFFIXES: dict[str, Format] = {
    ".pdf": "pdf",
    ".docx": "word",
    ".html": "html",
    ".htm": "html",
    ".xhtml": "html",
    ".eml": "mail",
    ".mht": "mail",
    ".mhtml": "mail",
    ".txt": "text",
    ".md": "text",
    ".markdown": "text",
}
HEAD_BYTES = 65_536  # In which a file shows its format, and its charset.
_STARTS: dict[Format, bytes] = {
    "html": rb"(\s|<\?[^>]*>|<!--((?!-->).)*-->)*<(!doctype\s+html|html)[\s>]",
    "mail": rb"MIME-Version:",  # As a page that was saved in one file.
}
_AS_KNOWN = "save it as PDF, .docx or text"
_UNREAD = {
    binary.ZIP: binary.Binary(
        "an Excel workbook, another program's document or an archive",
        f"unpack an archive; otherwise {_AS_KNOWN}",
    ),
    binary.OLD_OFFICE: binary.OLD_OFFICE._replace(way_out=f"{_AS_KNOWN}, with no password"),
}


@dataclass(frozen=True)
class File:
    label: str  # What messages call it.
    data: bytes
    format: Format
    encoding: str | None = None  # As the user names it.
    charset: str | None = None  # As the file declares it, or the email that it came in.


@dataclass
class Reading:
    text: str
    page_starts: tuple[int, ...] = ()
    doubts: list[str] = field(default_factory=list)
    """What was guessed, or could not be read."""


def format_of(name: str, data: bytes) -> Format:
    """A signature counts for more than a suffix, which a document's name may lack."""
    known = binary.recognise(data)
    if known is binary.PDF:
        return "pdf"
    if known is binary.ZIP and b"word/document" in data:
        return "word"
    suffix = _SUFFIXES.get(PurePath(name).suffix.lower())
    if known and not (known is binary.ZIP and suffix == "word"):
        return "text"  # Which refuses it by name.
    head = data[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8)
    shown = (each for each, start in _STARTS.items() if re.match(b"(?is)" + start, head))
    return suffix or next(shown, "text")


def decode(file: File) -> Reading:
    """The file as plain text."""
    if known := binary.recognise(file.data):
        what, way_out = _UNREAD.get(known, known)
        raise InputError(f"{file.label} is {what}, which kvfork does not read: {way_out}")
    doubts: list[str] = []
    stream = io.BytesIO(file.data)
    lines = PlainText(stream, file.label, file.encoding, tell=doubts.append, doubt=doubts.append)
    return Reading(lines.read(), doubts=doubts)
