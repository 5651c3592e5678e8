"""The ways in which a command ends badly, and their exit statuses."""

import re
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import kvfork

FAILED = 1
WRONG_CALL = 2
# What a shell reports for a program that these signals end.
INTERRUPTED = 128 + signal.SIGINT
PIPE_CLOSED = 128 + signal.SIGPIPE

_KEYWORD = re.compile(
    r"\b(adapter|candidates|device|dtype|encoding|memory|on_mismatch|revision|store_limit|stride"
    r'|threads|truncate|window)=(?:"([\w:.]+)")?'
)


class CommandError(Exception):
    """The job cannot be done. The message names the cause and the way out."""

    status = FAILED


class WrongCallError(CommandError):
    """The job can be done, with other arguments or flags."""

    status = WRONG_CALL


@contextmanager
def naming(path: str | None) -> Iterator[None]:
    """Says which file's text the library has refused, as a command may have several."""
    try:
        yield
    except kvfork.InputError as error:
        raise CommandError(f"{path}: {in_flags(str(error))}") from None


@contextmanager
def blaming_flags(flags: Iterable[str]) -> Iterator[None]:
    """For a trial of the flags, so that a bad one is refused once and does not fail every row."""
    try:
        yield
    except kvfork.InputError as error:
        raise WrongCallError(in_flags(str(error), flags)) from None


def in_flags(message: str, flags: Iterable[str] = ()) -> str:
    """Rewords the library's advice for the command line: truncate="left" is --truncate left.

    The arguments named in `flags` came from the command line, and are spelled as they are there.
    """
    message = _KEYWORD.sub(lambda match: f"{_flag(match[1])} {match[2] or ''}".rstrip(), message)
    message = re.sub(r"\b([Rr]aise) memory\b", r"\1 --memory", message)
    message = message.replace("bos=True", "--bos").replace("bos=False", "--no-bos")
    message = message.replace("context_separator=", "--context-separator ")
    message = message.replace("a context_length", "a --context-length")
    for name in flags:
        # A name without an underscore may also be a plain word, except as the message's subject.
        pattern = rf"\b{name}\b" if "_" in name else rf"^{name}(?= (is|must) )"
        message = re.sub(pattern, _flag(name), message)
    return message


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
