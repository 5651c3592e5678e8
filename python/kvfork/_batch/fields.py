"""From a JSON row's fields to the library's arguments."""

from contextlib import suppress
from typing import Any

import kvfork


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def one_text(name: str, value: Any) -> str | list[int]:
    """The library would take a list of texts for many rows, and an empty list for none."""
    if value is None:
        raise kvfork.InputError(f"the row has no {name}")
    if not (isinstance(value, str) or is_list_of(int, value)):
        raise kvfork.InputError(f"the {name} must be one string, or a list of token ids")
    text: str | list[int] = value
    return text


def take_text(arguments: dict[str, Any]) -> str | list[int]:
    """Takes the text out of a row's arguments, and checks any context that stays in them."""
    text = one_text("text", arguments.pop("text", None))
    if "context" in arguments:
        one_text("context", arguments["context"])
    return text


def is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, kind) for each in value)


def with_number_keys(value: Any) -> Any:
    """JSON's keys are strings. One that is no number is left for the library to refuse."""
    if not isinstance(value, dict):
        return value
    numbered = {_as_number(key): item for key, item in value.items()}
    if len(numbered) < len(value):
        raise kvfork.InputError("two keys spell the same number; give it once")
    return numbered


def _as_number(key: str) -> int | str:
    with suppress(ValueError):
        return int(key)
    return key
