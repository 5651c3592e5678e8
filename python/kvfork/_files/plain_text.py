"""Decodes text as people save it.

A file is read from start to end, so that a pipe serves as well as a file does.
"""

import codecs
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple

from kvfork._files import binary, encodings
from kvfork._files.remarks import Remarks
from kvfork._input.limits import MAX_TEXT_CHARACTERS
from kvfork.errors import InputError

_ACCENT = re.compile("[\u0300-\u036f]")


class Line(NamedTuple):
    number: int
    text: str  # With its line end, which is always "\n".
    problem: str | None = None  # Why `text` is not to be trusted.


class PlainText(Remarks):
    """A stream of bytes, as an iterable of lines."""

    refusal: type[Exception] = InputError
    option = "encoding="  # How the user names one.

    def __init__(
        self,
        stream: BinaryIO,
        name: str,
        named: str | None,
        *,
        tell: Callable[[str], None],
        doubt: Callable[[str], None],
        utf8_first: bool = False,
        most: int = MAX_TEXT_CHARACTERS,
    ) -> None:
        """One encoding may be named for many files, so a file's own mark overrules `named`.

        With `utf8_first`, so does being valid UTF-8.
        """
        super().__init__(name, tell, doubt)
        self._named, self._utf8_first, self._most = named, utf8_first, most
        self._encoding = encodings.UTF_8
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
            if (size := size + len(piece)) > self._most:
                raise self.refusal(
                    f"{self.name} has more than {self._most:,} characters: give a part of it"
                )
        return "".join(map(self._sound, self._lines(pieces)))

    def _decode(self, blocks: Iterator[bytes]) -> Iterator[str]:
        block = next(blocks)
        if known := binary.recognise(block):
            raise self.refusal(f"{self.name} is {known.what}, not plain text: {known.way_out}")
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        is_plain = not binary.looks_binary(block.decode("latin-1"))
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
            raise self.refusal(f"{self.name} is not {self._encoding}: {error}") from None
        yield line_ends.decode("", final=True)

    def _choose_encoding(self, block: bytes) -> str:
        found, named = encodings.detect(block), self._named
        is_utf8 = found == encodings.UTF_8
        if named and found not in encodings.MARKED.values() and not (is_utf8 and self._utf8_first):
            if is_utf8 and not block.isascii() and codecs.lookup(named).name[:3] != "utf":
                self._doubt(f"{self.name} looks like UTF-8, but {self.option} says {named}")
            return named
        if binary.looks_binary(block.decode(found or "latin-1", "replace")):
            raise self.refusal(
                f"{self.name} is a binary file, not plain text: save it as UTF-8 text, or name "
                f"its encoding with {self.option}"
            )
        if found in encodings.GUESSED:
            self.note(f"it is read as {encodings.GUESSED[found]} ({self.option} names another)")
        return found or encodings.UTF_8

    def _lines(self, pieces: Iterable[str]) -> Iterator[Line]:
        number, text = 1, ""
        for part in chain.from_iterable(map(io.StringIO, pieces)):
            text += part
            if len(text) > self._most:
                raise self.refusal(
                    f"{self.name}, line {number}: a line may have {self._most:,} characters "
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
                f"save the whole file as UTF-8, or name its encoding with {self.option}"
            )
            return Line(number, text, problem)
        return Line(number, text)

    def _sound(self, line: Line) -> str:
        if line.problem:
            raise self.refusal(f"{self.name}, line {line.number}: {line.problem}")
        return line.text
