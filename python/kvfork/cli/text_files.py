"""Decodes text as people save it: the one place where the commands turn bytes into text.

A file is read once, from start to end, so that a pipe serves as well as a file does.
"""

import codecs
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from kvfork.cli import binary_files, terminal, text_encodings
from kvfork.cli.failures import CommandError
from kvfork.cli.limits import MAX_CHARACTERS
from kvfork.cli.text_encodings import MARK_UNDECODED, UNDECODED

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

STDIN = "-"

_HEAD_BYTES = 4096
_MOST_BYTES = 4 * (MAX_CHARACTERS + 2)  # More than any text within the limit has.
_MARK = "\ufeff"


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
        self._encoding = _choose_encoding(name, head, encoding)
        if self._encoding is None and binary_files.looks_binary(head):
            raise CommandError(f"{name} is a binary file, not plain text: save it as UTF-8 text")
        self._text = io.TextIOWrapper(
            _Replay(head, stream),  # type: ignore[type-var]
            self._encoding or "utf-8",
            errors=MARK_UNDECODED if self._encoding else "surrogateescape",
        )
        self._notes: set[str] = set()

    def __iter__(self) -> Iterator[Line]:
        return self._checked(iter(lambda: self._take(self._text.readline), ""))

    def sound_lines(self) -> Iterator[str]:
        """The lines of a file that is of no use unless all of it decodes."""
        return map(self._sound, self)

    def read(self) -> str:
        """All of such a file."""
        text = self._take(self._text.read)
        if len(text) > MAX_CHARACTERS:
            raise CommandError(
                f"{self.name} has more than {MAX_CHARACTERS:,} characters: give a part of it"
            )
        text = text.removeprefix(_MARK)
        if _MARK not in text and not UNDECODED.search(text):
            self._note_loose_accents(text)
            return text
        repaired = io.StringIO()
        repaired.writelines(map(self._sound, self._checked(io.StringIO(text))))
        return repaired.getvalue()

    def _take(self, read: Callable[[int], str]) -> str:
        """At most one character past the limit, which is enough to tell that it is passed."""
        try:
            return read(MAX_CHARACTERS + 1)
        except UnicodeError as error:  # Some codecs raise without asking the error handler.
            raise CommandError(f"{self.name} is not {self._encoding}: {error}") from None

    def _checked(self, texts: Iterable[str]) -> Iterator[Line]:
        for number, text in enumerate(texts, start=1):
            if len(text) > MAX_CHARACTERS:
                raise CommandError(
                    f"{self.name}, line {number}: a line may have {MAX_CHARACTERS:,} characters "
                    "at most; put each row on a line of its own"
                )
            # Files that were joined end to end have marks in the middle too.
            line = Line(number, text.removeprefix(_MARK))
            self._note_loose_accents(text)
            yield self._repair(line) if UNDECODED.search(text) else line

    def _sound(self, line: Line) -> str:
        if line.problem:
            raise CommandError(f"{self.name}, line {line.number}: {line.problem}")
        return line.text

    def _note_loose_accents(self, text: str) -> None:
        if not text.isascii() and text_encodings.has_loose_accents(text):
            self._note_once(
                "has accents that are separate characters, which a model may take for other "
                "text; they are kept, so save it in Unicode's form NFC if they were not meant"
            )

    def _note_once(self, remark: str) -> None:
        if remark not in self._notes:
            self._notes.add(remark)
            terminal.note(f"{self.name} {remark}")

    def _repair(self, line: Line) -> Line:
        if self._encoding is None and (text := text_encodings.as_windows_1252(line.text)):
            self._note_once(
                "is not UTF-8, so it is read as Windows-1252 (--encoding names another encoding)"
            )
            return Line(line.number, text)
        problem = (
            f"the text is not valid {self._encoding or 'UTF-8 or Windows-1252'}; "
            "save the file as UTF-8, or name its encoding with --encoding"
        )
        return Line(line.number, text_encodings.with_replacements(line.text), problem)


@contextmanager
def open_text(path: str, encoding: str | None = None) -> Iterator[TextFile]:
    """Opens a file, or standard input for "-"."""
    # Unbuffered: Python aborts at exit if a thread is still waiting inside a buffered read.
    if path != STDIN:
        with _open_file(path) as stream:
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


def read_mostly_utf8(path: str, otherwise: str | None) -> str:
    """For a file such as JSON, which is seldom in the encoding of the texts beside it."""
    if otherwise is None:
        return read_text(path)
    decoder, taken = codecs.getincrementaldecoder("utf-8")(), io.BytesIO()
    with _open_file(path) as stream:
        try:
            while taken.tell() < _MOST_BYTES and (more := stream.read(_HEAD_BYTES)):
                taken.write(more)
                decoder.decode(more)
            encoding = None
        except UnicodeDecodeError:
            encoding = otherwise
        whole = io.BufferedReader(_Replay(taken.getvalue(), stream))
        return TextFile(whole, path, encoding).read()


def read_text_or_saved(path: str, encoding: str | None = None) -> str | Path:
    """A file's text, or its path if it is a saved prefix or document."""
    if can_reread(path):
        with Path(path).open("rb") as file:
            if binary_files.is_saved_prefix(file.read(_HEAD_BYTES), path):
                return Path(path)
    return read_text(path, encoding)


def can_reread(path: str) -> bool:
    return path != STDIN and Path(path).is_file()


def _open_file(path: str) -> BinaryIO:
    try:
        return Path(path).open("rb", buffering=0)
    except FileNotFoundError as error:  # It is often the text itself, given in a file's place.
        raise CommandError(
            f"{path}: {error.strerror}; name a file, or give - and pipe the text in"
        ) from None


def _read_head(stream: BinaryIO) -> bytes:
    """Enough to tell what the file is, without waiting for more than a pipe's first line."""
    head = b""
    while len(head) < _HEAD_BYTES and b"\n" not in head:
        if not (more := stream.read(_HEAD_BYTES)):
            break
        head += more
    return head


def _choose_encoding(name: str, head: bytes, named: str | None) -> str | None:
    """One --encoding serves all of a command's files, so a file's own mark overrules it."""
    if marked := text_encodings.marked_encoding(head):
        return marked
    if named and text_encodings.contradicts(head, named):
        terminal.warn(f"{name} looks like UTF-8, but is read as {named}, as --encoding says")
    return named or text_encodings.unmarked_utf16(head)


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
