"""Keeps what a command writes apart from what it reads, by whatever name, link or redirection.

A parameter's type says which of the two it names, so no command lists its files.
"""

import os
import stat
import sys
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import click

from kvfork.cli.failures import WrongCallError
from kvfork.cli.text_files import STDIN

_ROLES = "kvfork.file_roles"  # In the context's `meta`.
_CONTENTS = (
    "adapter",
    "answer_start",
    "instructions",
    "learned_prefix",
    "regex",
    "sheet",
    "system",
    "template_args",
    "word_column",
)
_MODEL_FILES = (
    "*.safetensors*",
    "*config.json",
    "*token*.json",
    "*.jinja",
    "additional_chat_templates/*",
    "vocab.json",
    "merges.txt",
)


class InputPath(click.Path):
    """A file that is read, or - for stdin."""

    def __init__(self, **checks: bool) -> None:
        super().__init__(readable=False, **checks)  # type: ignore[arg-type]
        self.name = "file"  # In --help.


class OutputPath(click.Path):
    def __init__(self) -> None:
        super().__init__(dir_okay=False, path_type=Path)


class ModelName(click.types.StringParamType):
    """A model or an adapter, which may be a file or a folder of files that are read."""


class Role(NamedTuple):
    name: str
    had_content: bool = False  # It is an output, and had some before the command began.


class FileCommand(click.Command):
    """Runs only if each of its outputs is a file of its own, and no input would be dropped."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click keeps the last of a repeated flag. That suits a setting, but not an input."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag in given:
            is_content = flag.name in _CONTENTS or isinstance(flag.type, InputPath | OutputPath)
            if is_content and given.count(flag) > 1:
                raise WrongCallError(f"give {flag.opts[-1]} once: only the last would count")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        given = [(each, ctx.params[each.name]) for each in self.params if each.name]
        read = {_identity(file): name for pair in given for name, file in _inputs(*pair)}
        read[_identity(sys.stdin)] = "standard input"
        read.pop(None, None)

        streams = {"standard error": _identity(sys.stderr)}
        if streams["standard error"] in read:
            _move_stderr()
        streams["standard output"] = _identity(sys.stdout)
        for name, identity in streams.items():
            if identity in read:
                raise WrongCallError(
                    f"{name} goes to {read[identity]}, which is also an input: "
                    "send it to another file"
                )

        written = {identity: name for name, identity in streams.items() if identity}
        filled = {_identity(each) for each in (sys.stdout, sys.stderr) if _has_content(each)}
        for parameter, path in given:
            if isinstance(parameter.type, OutputPath) and path not in (None, Path(STDIN)):
                name, identity = f"{parameter.opts[-1]} {path}", _identity(path)
                if identity in read:
                    raise WrongCallError(f"{name} is also an input: choose another name")
                if identity and written.setdefault(identity, name) != name:
                    raise WrongCallError(f"{name} is also {written[identity]}: choose another name")
                if _has_content(path):
                    filled.add(identity)
        ctx.meta[_ROLES] = {identity: Role("an input of this command") for identity in read} | {
            identity: Role(name, identity in filled) for identity, name in written.items()
        }
        return super().invoke(ctx)


def role_of(path: Path) -> Role | None:
    """If the running command writes a file, or is given it by name or as standard input."""
    roles: dict[Hashable, Role] = click.get_current_context().meta[_ROLES]
    return roles.get(_identity(path))


def spare_from_stderr(path: Path) -> None:
    if _identity(path) == _identity(sys.stderr):
        _move_stderr()


def _has_content(file: Path | TextIO) -> bool:
    with suppress(OSError, ValueError, AttributeError):  # A closed stream is None.
        return (file.stat() if isinstance(file, Path) else os.fstat(file.fileno())).st_size > 0
    return False


def _inputs(parameter: click.Parameter, value: Any) -> Iterator[tuple[str, Path]]:
    if isinstance(parameter.type, InputPath):
        names = value if isinstance(value, tuple) else [value]
        yield from ((name, Path(name)) for name in names if name not in (None, STDIN))
    elif isinstance(parameter.type, ModelName) and value and os.path.isdir(value):  # noqa: PTH112
        for pattern in _MODEL_FILES:
            yield from ((str(file), file) for file in Path(value).glob(pattern))
    elif isinstance(parameter.type, ModelName) and value and os.path.isfile(value):  # noqa: PTH113
        parts = Path(value).parent.glob("*-of-?????.gguf")
        yield from ((str(file), file) for file in [*parts, Path(value)])


def _identity(file: Path | TextIO | None) -> Hashable:
    """Equal for two names of one file. None for a terminal or the like, which may serve twice."""
    try:
        if file is None:
            return None
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
    except FileNotFoundError:
        return os.path.realpath(str(file))
    except (OSError, ValueError):
        return None
    holds_data = stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)
    return (status.st_dev, status.st_ino) if holds_data else None


def _move_stderr() -> None:
    """To the terminal, if there is one: the refusal itself must not land in the user's file."""
    for place in os.devnull, "/dev/tty":
        with suppress(OSError):
            os.dup2(os.open(place, os.O_WRONLY), sys.stderr.fileno())
