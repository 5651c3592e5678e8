"""Checks single arguments, and gives them the types that the native layer takes.

Only types and what fits a machine word are checked here. The engine knows the ranges.
"""

import math
import numbers
import operator
import os
import re
import reprlib
from array import array
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any, NoReturn

from kvfork._input.limits import MAX_DATA_DEPTH, MAX_DATA_VALUES, MAX_TEXT_CHARACTERS
from kvfork.errors import InputError

MAX_COUNT = 2**31 - 1

_DATA = (list, tuple, Mapping)
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")


def refuse(name: str, value: object, wanted: str) -> NoReturn:
    try:
        shown = reprlib.repr(value)
    except ValueError:  # Python refuses to print thousands of digits.
        shown = "too long to show"
    raise InputError(f"{name} is {shown}, but must be {wanted}")


def check_size(name: str, count: int, most: int, units: str, way_out: str) -> None:
    if count > most:
        raise InputError(f"{name} has {count:,} {units}, but may have {most:,}; {way_out}")


def check_data(name: str, value: object, most_values: int = MAX_DATA_VALUES) -> None:
    """Comes before anything that recurses. Data that holds itself counts as too deep."""
    level, count = [value], 0
    for _ in range(MAX_DATA_DEPTH + 1):
        inner = [x.values() if isinstance(x, Mapping) else x for x in level if isinstance(x, _DATA)]
        if not inner:
            return
        count += sum(map(len, inner))
        if count > most_values:
            raise InputError(f"{name} has more than {most_values:,} values; simplify it")
        level = [item for items in inner for item in items]
    raise InputError(f"{name} is nested more than {MAX_DATA_DEPTH} deep; flatten it")


def plain(value: Any) -> Any:
    """Arrays, tensors, columns and their scalars as Python lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def is_list(value: object) -> bool:
    """Whether a plain value holds items in an order."""
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes, Mapping, Set))


def as_count(name: str, value: Any, least: int = 0, most: int = MAX_COUNT) -> int:
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        refuse(name, value, f"a whole number from {least} to {most}")
    return value


def as_number(name: str, value: Any) -> float:
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        refuse(name, value, "a number")
    try:
        return float(value)
    except OverflowError:
        return -math.inf if value < 0 else math.inf


def as_flag(name: str, value: Any) -> bool:
    value = plain(value)
    if not isinstance(value, bool):
        refuse(name, value, "True or False")
    return value


def as_choice(name: str, value: object, *choices: str | None) -> None:
    if not isinstance(value, str | None) or value not in choices:
        refuse(name, value, " or ".join(map(repr, choices)))


def as_string(name: str, value: object) -> str:
    if not isinstance(value, str):
        refuse(name, value, "a string")
    check_size(name, len(value), MAX_TEXT_CHARACTERS, "characters", "split it")
    if not value.isascii() and (found := _SURROGATE.search(value)):
        raise InputError(
            f"{name} has a lone surrogate, {found.group()!a}, at character {found.start()}; "
            "decode the text with its own encoding"
        )
    return value


def as_token_ids(name: str, value: Any) -> list[int]:
    value = plain(value)
    if not is_list(value):
        refuse(name, value, "a list of token ids")
    ids = list(value)
    try:
        if bool not in map(type, ids):
            return array("i", ids).tolist()
    except (TypeError, OverflowError):
        pass
    index = next(i for i, item in enumerate(ids) if not _is_token_id(item))
    refuse(f"item {index} of {name}", ids[index], "one of the model's token ids")


def as_token_set(name: str, value: Any) -> list[int]:
    """Token ids whose order does not matter."""
    return as_token_ids(name, list(value) if isinstance(value, Set) else value)


def check_ids(name: str, ids: list[int], vocab_size: int) -> None:
    if ids and (min(ids) < 0 or max(ids) >= vocab_size):
        stray = next(token for token in ids if not 0 <= token < vocab_size)
        refuse(name, stray, f"from 0 to {vocab_size - 1}")


def _is_token_id(item: Any) -> bool:
    try:
        return not isinstance(item, bool) and abs(operator.index(item)) <= MAX_COUNT
    except TypeError:
        return False


def as_bytes(name: str, value: Any) -> int:
    """A size, given as bytes or as a string such as "4GB" (10^9) or "512MiB" (2^20)."""
    size = plain(value)
    if isinstance(size, str) and (found := _SIZE.fullmatch(size)):
        number, prefix, binary = found.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
    if isinstance(size, bool) or not isinstance(size, int | float) or not 1 <= size < 2**63:
        refuse(name, value, 'a number of bytes above 0, or a size such as "4GB" or "512MiB"')
    return round(size)


def as_path(name: str, value: object) -> Path:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        refuse(name, value, "a path")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises on "~draft.kvf")
