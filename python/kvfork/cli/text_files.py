"""Decodes text as people save it: the one place where the commands turn bytes into text.

A file is read from start to end, so that a pipe serves as well as a file does.
"""

import codecs
import io
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kvfork.cli import binary_files, terminal
from kvfork.cli import text_encodings as encodings
from kvfork.cli.failures import CommandError
from kvfork.cli.limits import MAX_CHARACTERS

STDIN = "-"

_ACCENT = re.compile("[\u0300-\u036f]")


class Line(NamedTuple):
    number: int
    text: str  # With its line end, which is always "\n".
    problem: str | None = None  # Why `text` is not to be trusted.


class TextFile:
    """An open file, as an iterable of lines."""

    def __init__(self, stream: BinaryIO, path: str, named: str | None, utf8_first: bool) -> None:
        """One --encoding serves all of a command's files, so a file's own mark overrules `named`.

        With `utf8_first`, so does being valid UTF-8.
        """
        self.path = path
        self.name = "standard input" if path == STDIN else path
        self.is_pipe = not stream.seekable()
        self._named, self._utf8_first = named, utf8_first
        self._encoding = encodings.UTF_8
        self._said: set[str] = set()
        pieces = self._decode(encodings.blocks(stream))
        self._pieces = chain([next(pieces)], pieces)  # What is not text is refused at once.

    def __iter__(self) -> Iterator[Line]:
        return self._lines(self._pieces)

    def sound_lines(self) -> Iterator[str]:
        """The lines of a file that is of no use unless all of it decodes."""
        return map(self._sound, self)

    def read(self) -> str:
        """All of such a file."""
        pieces, size = [], 0
        for piece in self._pieces:
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_CHARACTERS:
                raise CommandError(
                    f"{self.name} has more than {MAX_CHARACTERS:,} characters: give a part of it"
                )
        return "".join(map(self._sound, self._lines(pieces)))

    def note(self, remark: str) -> None:
        """Each remark is made once."""
        if remark not in self._said:
            self._said.add(remark)
            terminal.note(f"{self.name}: {remark}")

    def warn(self, doubt: str, line: int | None = None) -> None:
        """Each doubt is named once, at its first line."""
        if doubt not in self._said:
            self._said.add(doubt)
            terminal.warn(f"{self.name}, line {line}: {doubt}" if line else f"{self.name}: {doubt}")

    def _decode(self, blocks: Iterator[bytes]) -> Iterator[str]:
        block = next(blocks)
        binary_files.refuse_known_format(block, self.name)
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        is_plain = not binary_files.looks_binary(block.decode("latin-1"))
        if is_plain and (self._utf8_first or not self._named):
            # ASCII tells nothing, so the first block with anything else decides.
            while block and block.isascii():
                yield line_ends.decode(block.decode())
                block = next(blocks, b"")
        if block:
            self._encoding = self._choose_encoding(block)
        try:
            rest = chain([block], blocks)
            for text in codecs.iterdecode(rest, self._encoding, encodings.MARK_UNDECODED):
                yield line_ends.decode(text)
        except UnicodeError as error:  # Some codecs raise without asking the error handler.
            raise CommandError(f"{self.name} is not {self._encoding}: {error}") from None
        yield line_ends.decode("", final=True)

    def _choose_encoding(self, block: bytes) -> str:
        found, named = encodings.detect(block), self._named
        is_utf8 = found == encodings.UTF_8
        if named and found not in encodings.MARKED.values() and not (is_utf8 and self._utf8_first):
            if is_utf8 and not block.isascii() and codecs.lookup(named).name[:3] != "utf":
                terminal.warn(f"{self.name} looks like UTF-8, but --encoding says {named}")
            return named
        if binary_files.looks_binary(block.decode(found or "latin-1", "replace")):
            raise CommandError(
                f"{self.name} is a binary file, not plain text: save it as UTF-8 text, or name "
                "its encoding with --encoding"
            )
        if found in encodings.GUESSED:
            self.note(f"it is read as {encodings.GUESSED[found]} (--encoding names another)")
        return found or encodings.UTF_8

    def _lines(self, pieces: Iterable[str]) -> Iterator[Line]:
        number, text = 1, ""
        for part in chain.from_iterable(map(io.StringIO, pieces)):
            text += part
            if len(text) > MAX_CHARACTERS:
                raise CommandError(
                    f"{self.name}, line {number}: a line may have {MAX_CHARACTERS:,} characters "
                    "at most; put each row on a line of its own"
                )
            if part.endswith("\n"):
                yield self._checked(number, text)
                number, text = number + 1, ""
        if text:
            yield self._checked(number, text)

    def _checked(self, number: int, text: str) -> Line:
        if text.isascii():
            return Line(number, text)
        text = text.removeprefix("\ufeff")  # Files that were joined have marks in the middle too.
        if _ACCENT.search(text) and not unicodedata.is_normalized("NFC", text):
            self.note(
                "it has accents that are separate characters, which a model may take for other "
                "text; they are kept, so save it in Unicode's form NFC if they were not meant"
            )
        text, undecoded = encodings.UNDECODED.subn("\ufffd", text)
        is_guess = self._encoding == encodings.WINDOWS_1252 and not self._named
        if undecoded or (is_guess and encodings.is_garbled(text)):
            problem = (
                f"the text is not valid {self._encoding.replace('_', '-')}; "
                "save the whole file as UTF-8, or name its encoding with --encoding"
            )
            return Line(number, text, problem)
        return Line(number, text)

    def _sound(self, line: Line) -> str:
        if line.problem:
            raise CommandError(f"{self.name}, line {line.number}: {line.problem}")
        return line.text


@contextmanager
def open_text(
    path: str, encoding: str | None = None, utf8_first: bool = False
) -> Iterator[TextFile]:
    """Opens a file, or standard input for "-"."""
    # Unbuffered: Python aborts at exit if a thread is still waiting inside a buffered read.
    if path != STDIN:
        with _open_file(path) as stream:
            yield TextFile(stream, path, encoding, utf8_first)
    elif sys.stdin is None:
        raise CommandError("standard input is closed: name a file instead of -")
    else:
        stdin = sys.stdin.buffer
        yield TextFile(getattr(stdin, "raw", stdin), path, encoding, utf8_first)


def read_text(path: str, encoding: str | None = None, utf8_first: bool = False) -> str:
    """The whole of a file that has some text in it."""
    with open_text(path, encoding, utf8_first) as file:
        text = file.read()
    if not text.strip():
        raise CommandError(f"{file.name} has no text in it")
    return text


def read_text_or_saved(path: str, encoding: str | None = None) -> str | Path:
    """A file's text, or its path if it is a saved prefix or document."""
    if can_reread(path) and binary_files.is_saved_prefix(Path(path)):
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
