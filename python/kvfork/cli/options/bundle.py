"""Declares flags, and gathers a group of them into one argument of a command."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def count_option(flag: str, help: str, least: int = 1) -> Decorator:
    return click.option(flag, type=click.IntRange(min=least), metavar="N", help=help)


def bundle(name: str, build: Callable[..., Any], *parameters: Decorator) -> Decorator:
    """Adds click's `parameters` to a command, which gets `build(**their values)` as `name`."""

    def declare(command: Command) -> Command:
        for parameter in reversed(parameters):
            command = parameter(command)
        return command

    names = [str(each.name) for each in click.command()(declare(lambda: None)).params]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_bundle(**values: Any) -> None:
            built = build(**{each: values.pop(each) for each in names})
            command(**values, **{name: built})

        return declare(with_bundle)

    return decorate
