"""Decodes text as people save it: the one place where the commands turn bytes into text.

A file is read once, from start to end, so that a pipe serves as well as a file does.
"""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from kvfork.cli import binary_files, terminal
from kvfork.cli.failures import CommandError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

STDIN = "-"
# For a line, a row or a document. The longest contexts hold about a tenth of this.
MAX_CHARACTERS = 50_000_000

_HEAD_BYTES = 4096
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # Before UTF-16, whose mark it starts with.
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)

# Bytes that do not decode become lone surrogates, which real text never holds. That spoils one
# line, where an exception would lose the rest of the file.
_UNDECODED = re.compile("[\ud800-\udfff]")
_MARK_UNDECODED = "kvfork.mark"
codecs.register_error(_MARK_UNDECODED, lambda error: ("\udfff", error.end))

# Five high bytes in a row, not all alike, are a word in Cyrillic, Greek or an Asian script.
_OTHER_SCRIPT = re.compile(rb"([\xa1-\xff])(?!\1)[\xa1-\xff]{4}")


class Line(NamedTuple):
    number: int
    text: str  # With its line end, which is always "\n".
    problem: str | None = None  # Why `text` is not to be trusted.


class TextFile:
    """An open file, as an iterable of lines."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str | None) -> None:
        self.name = name
        self.is_pipe = not stream.seekable()
        head = _read_head(stream)
        if found := binary_files.known_format(head, name):
            raise CommandError(f"{name} is {found[0]}, not plain text: {found[1]}")
        self._encoding = encoding or _evident_encoding(head)
        if self._encoding is None and binary_files.looks_binary(head):
            raise CommandError(f"{name} is a binary file, not plain text: save it as UTF-8 text")
        self._text = io.TextIOWrapper(
            _Replay(head, stream),  # type: ignore[type-var]
            self._encoding or "utf-8",
            errors=_MARK_UNDECODED if self._encoding else "surrogateescape",
        )
        self._met_windows_1252 = False

    def __iter__(self) -> Iterator[Line]:
        for number, text in enumerate(iter(self._read_line, ""), start=1):
            if len(text) > MAX_CHARACTERS:
                raise CommandError(
                    f"{self.name}, line {number}: a line may have {MAX_CHARACTERS:,} characters "
                    "at most; put each row on a line of its own"
                )
            # Files that were joined end to end have marks in the middle too.
            line = Line(number, text.removeprefix("\ufeff"))
            yield self._repair(line) if _UNDECODED.search(text) else line

    def sound_lines(self) -> Iterator[str]:
        """The lines of a file that is of no use unless all of it decodes."""
        for line in self:
            if line.problem:
                raise CommandError(f"{self.name}, line {line.number}: {line.problem}")
            yield line.text

    def read(self) -> str:
        text = io.StringIO()
        for line in self.sound_lines():
            text.write(line)
            if text.tell() > MAX_CHARACTERS:
                raise CommandError(
                    f"{self.name} has more than {MAX_CHARACTERS:,} characters: give a part of it"
                )
        return text.getvalue()

    def _read_line(self) -> str:
        try:
            return self._text.readline(MAX_CHARACTERS + 1)
        except UnicodeError as error:  # Some codecs raise without asking the error handler.
            raise CommandError(f"{self.name} is not {self._encoding}: {error}") from None

    def _repair(self, line: Line) -> Line:
        if self._encoding is None and (text := _as_windows_1252(line.text)):
            if not self._met_windows_1252:
                self._met_windows_1252 = True
                terminal.note(
                    f"{self.name} is not UTF-8, so it is read as Windows-1252 "
                    "(--encoding names another encoding)"
                )
            return Line(line.number, text)
        problem = (
            f"the text is not valid {self._encoding or 'UTF-8 or Windows-1252'}; "
            "save the file as UTF-8, or name its encoding with --encoding"
        )
        return Line(line.number, _UNDECODED.sub("\ufffd", line.text), problem)


@contextmanager
def open_text(path: str, encoding: str | None = None) -> Iterator[TextFile]:
    """Opens a file, or standard input for "-"."""
    # Unbuffered: Python aborts at exit if a thread is still waiting inside a buffered read.
    if path != STDIN:
        with Path(path).open("rb", buffering=0) as stream:
            yield TextFile(stream, path, encoding)
    elif sys.stdin is None:
        raise CommandError("standard input is closed: name a file instead of -")
    else:
        stdin = sys.stdin.buffer
        yield TextFile(getattr(stdin, "raw", stdin), "standard input", encoding)


def read_text(path: str, encoding: str | None = None) -> str:
    """The whole of a file that has some text in it."""
    with open_text(path, encoding) as file:
        text = file.read()
    if not text.strip():
        raise CommandError(f"{file.name} has no text in it")
    return text


def read_text_or_saved(path: str, encoding: str | None = None) -> str | Path:
    """A file's text, or its path if it is a saved prefix or document."""
    if can_reread(path):
        with Path(path).open("rb") as file:
            if binary_files.is_saved_prefix(file.read(_HEAD_BYTES), path):
                return Path(path)
    return read_text(path, encoding)


def can_reread(path: str) -> bool:
    return path != STDIN and Path(path).is_file()


def _read_head(stream: BinaryIO) -> bytes:
    """Enough to tell what the file is, without waiting for more than a pipe's first line."""
    head = b""
    while len(head) < _HEAD_BYTES and b"\n" not in head:
        if not (more := stream.read(_HEAD_BYTES)):
            break
        head += more
    return head


def _evident_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # In UTF-16, ASCII characters have a zero byte, always on the same side.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 16, 10 * min(even, odd), 1):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _as_windows_1252(escaped: str) -> str | None:
    """Decodes a line that failed as UTF-8, unless it is damaged UTF-8 or in some other script."""
    undecoded = len(_UNDECODED.findall(escaped))
    decoded = sum(not character.isascii() for character in escaped) - undecoded
    raw = escaped.encode("utf-8", "surrogateescape")
    if decoded > undecoded or _OTHER_SCRIPT.search(raw):
        return None
    try:
        return raw.decode("cp1252")
    except UnicodeDecodeError:
        return None


class _Replay(io.RawIOBase):
    """A stream with the bytes that were already taken from it put back in front."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._head.read(len(view)) or self._rest.read(len(view))
        view[: len(data)] = data
        return len(data)
