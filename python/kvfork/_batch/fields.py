"""From a row's fields, which are JSON values or a table's cells, to the library's arguments."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from kvfork._input.arguments import plain
from kvfork._text.words import is_unspaced, letters_meet, separator_between
from kvfork.errors import InputError

Fields: TypeAlias = Mapping[str, Any]

SEPARATOR = "context_separator"


def given(**values: Any) -> dict[str, Any]:
    """Those that are None are left to the library's defaults."""
    return {name: value for name, value in values.items() if value is not None}


def one_text(name: str, value: Any) -> str | list[int]:
    """The library would take a list of texts for many rows, and an empty list for none."""
    if value is None:
        raise InputError(f"the row has no {name}")
    text: str | list[int] = plain(value)
    if not (isinstance(text, str) or is_list_of(int, text)):
        raise InputError(f"the {name} must be one string, or a list of token ids")
    return text


def is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, kind) for each in value)


def with_number_keys(value: Any) -> Any:
    """JSON's keys are strings. One that is no number is left for the library to refuse."""
    if not isinstance(value, dict) or not any(isinstance(key, str) for key in value):
        return value
    numbered = {_as_number(key): item for key, item in value.items()}
    if len(numbered) < len(value):
        raise InputError("two keys spell the same number; give it once")
    return numbered


def _as_number(key: str) -> int | str:
    with suppress(ValueError):
        return int(key)
    return key


def with_separator(fields: Fields, chosen: str | None) -> Fields:
    """Between context and text goes the row's own, or `chosen`, or what a writer would put."""
    if chosen is None and _has_two_strings(fields):
        chosen = separator_between(fields["context"], fields["text"]) or None
    return fields if chosen is None else {SEPARATOR: chosen, **fields}


def joins_two_words(fields: Fields) -> bool:
    """Whether the context and the text, with nothing said about it, would run together."""
    unsettled = SEPARATOR not in fields and _has_two_strings(fields)
    return unsettled and letters_meet(fields["context"], fields["text"])


def _has_two_strings(fields: Fields) -> bool:
    return isinstance(fields.get("context"), str) and isinstance(fields.get("text"), str)


def has_unspaced_script(text: object) -> bool:
    """Whether spaces may fail to show where its words end."""
    return isinstance(text, str) and any(map(is_unspaced, text))
