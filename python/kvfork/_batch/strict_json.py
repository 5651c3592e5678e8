"""JSON that has one meaning: no field twice as it is read, and safe to show as it is written."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from kvfork._input.arguments import check_data
from kvfork._input.limits import MAX_DATA_DEPTH
from kvfork.errors import InputError

# How each bracket changes the depth.
NESTING = {"[": 1, "{": 1, "]": -1, "}": -1}

# A string (even one left open), a bracket, a comma, or a bare word or number.
_TOKEN = re.compile(r'"[^"]*"?|[\[\]{},]|[^\s"\[\]{},]+')
# JSON allows these unescaped, but terminals obey some and line readers split at the others.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class JsonError(ValueError):
    """The text is not JSON, is ambiguous, or is past a limit."""


def from_json(text: str, first_line: int = 1) -> Any:
    """`first_line` is where `text` starts in its file, for the error's message."""
    try:
        value = _decode(text.rstrip())
        if text.count("[") + text.count("{") > MAX_DATA_DEPTH:  # The walk costs as much as parsing.
            check_data("this", value, most_values=len(text))
    except json.JSONDecodeError as error:
        where = f"line {first_line + error.lineno - 1}, " if error.lineno > 1 else ""
        reason = f"{error.msg.removesuffix(' at')} at {where}column {error.colno}"
        raise JsonError(f"this is not valid JSON ({reason})") from None
    except (JsonError, InputError) as error:
        raise JsonError(str(error)) from None
    except (RecursionError, MemoryError):
        raise JsonError("this is nested too deeply, or is too large; simplify it") from None
    except ValueError:
        raise JsonError("a number has thousands of digits; put it in quotes") from None
    return value


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise JsonError(f"the field {name[:100]!r} is given twice")
        values[name] = value
    return values


# Made once: json.loads and json.dumps would make one for each row.
_decode = json.JSONDecoder(object_pairs_hook=without_repeats).decode
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def tokens(text: str) -> Iterator[re.Match[str]]:
    """Where the tokens of `text` lie, whether it is valid or not."""
    # Escapes are blanked first: a pattern that knew them would take memory for each one.
    return _TOKEN.finditer(text.replace("\\\\", "__").replace('\\"', "__"))


def to_json(value: Any) -> str:
    """One line of strict JSON, in which NaN and the infinities are null."""
    try:
        text = _encode(value)
    except ValueError:
        text = _encode(json.loads(json.dumps(value), parse_constant=lambda _: None))
    return _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
