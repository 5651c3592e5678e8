"""The commands' plain text, from files and from standard input."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from kvfork._files.plain_text import Line as Line
from kvfork._files.plain_text import PlainText
from kvfork.cli import terminal
from kvfork.cli.failures import CommandError
from kvfork.cli.limits import MAX_CHARACTERS

STDIN = "-"


class TextFile(PlainText):
    """An open file, as an iterable of lines."""

    refusal = CommandError
    option = "--encoding"

    def __init__(self, stream: BinaryIO, path: str, named: str | None, utf8_first: bool) -> None:
        self.path = path
        self.is_pipe = not stream.seekable()
        super().__init__(
            stream,
            "standard input" if path == STDIN else path,
            named,
            tell=terminal.note,
            doubt=terminal.warn,
            utf8_first=utf8_first,
            most=MAX_CHARACTERS,
        )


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
    if can_reread(path) and is_saved_prefix(Path(path)):
        return Path(path)
    return read_text(path, encoding)


def is_saved_prefix(path: Path) -> bool:
    """Whether a file has our suffix, or starts as safetensors does: a 64-bit size, then JSON."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".kvf" or file.read(10)[4:] == b'\0\0\0\0{"'


def can_reread(path: str) -> bool:
    return path != STDIN and Path(path).is_file()


def _open_file(path: str) -> BinaryIO:
    try:
        return Path(path).open("rb", buffering=0)
    except FileNotFoundError as error:  # It is often the text itself, given in a file's place.
        raise CommandError(
            f"{path}: {error.strerror}; name a file, or give - and pipe the text in"
        ) from None
