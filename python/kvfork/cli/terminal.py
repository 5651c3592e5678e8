"""What people see: notes and progress on stderr, and text made safe for a terminal."""

import io
import os
import re
import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stderr
from typing import IO, TYPE_CHECKING, Any, NoReturn, TextIO

import click

from kvfork._batch.strict_json import to_json

if TYPE_CHECKING:
    from tqdm import tqdm

# Every control character but tab and line feed. These move the cursor, retitle the window or
# write to the clipboard, and a model repeats whatever its document tells it to.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spells out control characters, as in `\\x1b`."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def show(text: str = "", *, end: str = "\n", **style: Any) -> None:
    """Writes a result to stdout at once."""
    encoding = sys.stdout.encoding
    text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    print(_styled(text, sys.stdout, style), end=end, flush=True)


def show_json(value: Any) -> None:
    """Writes a line of JSON to stdout at once, in UTF-8 whatever the locale."""
    sys.stdout.buffer.write(to_json(value).encode() + b"\n")
    sys.stdout.buffer.flush()


def note(message: str, **style: Any) -> None:
    """Writes a line to stderr, above any progress bar."""
    with without_bars(sys.stderr):
        sys.stderr.write(_styled(printable(message), sys.stderr, style) + "\n")


def _styled(text: str, stream: TextIO, style: dict[str, Any]) -> str:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return click.style(text, **style) if style and stream.isatty() and not is_plain else text


def warn(message: str) -> None:
    note(f"warning: {message}")


def report(message: str) -> None:
    note(f"error: {message}")


def silenced() -> AbstractContextManager[object]:
    """For a second pass over a file, whose notes would be repeats."""
    return redirect_stderr(io.StringIO())


def is_watched() -> bool:
    return sys.stderr.isatty()


def progress_bar(unit: str, total: int | None, done: int = 0) -> "tqdm[NoReturn]":
    """A bar that shows only on a terminal, and goes when its work is done."""
    from tqdm import tqdm

    return tqdm(
        total=total,
        initial=done,
        unit=f" {unit}",
        # Rows end in bursts, so the mean rate predicts better than the latest.
        smoothing=0,
        miniters=1,
        leave=False,
        dynamic_ncols=True,
        disable=not is_watched(),
    )


def without_bars(stream: IO[Any]) -> AbstractContextManager[object]:
    """Takes the bars off the screen while `stream` is written, if it goes there too."""
    if not stream.isatty():
        return nullcontext()
    from tqdm import tqdm

    return tqdm.external_write_mode()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def byte_size(count: int) -> str:
    """In powers of ten, as sizes are given in flags."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"
