"""JSON that has one meaning: bounded as it is read, and safe to show as it is written."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from kvfork.cli.limits import MAX_DEPTH, MAX_PARTS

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
    _check_size(text)
    try:
        return json.loads(text.rstrip(), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        where = f"line {first_line + error.lineno - 1}, " if error.lineno > 1 else ""
        reason = f"{error.msg.removesuffix(' at')} at {where}column {error.colno}"
        raise JsonError(f"this is not valid JSON ({reason})") from None
    except JsonError:
        raise
    except ValueError:
        raise JsonError("a number has thousands of digits; put it in quotes") from None


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise JsonError(f"the field {name[:100]!r} is given twice")
        values[name] = value
    return values


def tokens(text: str) -> Iterator[re.Match[str]]:
    """Where the tokens of `text` lie, whether it is valid or not."""
    # Escapes are blanked first: a pattern that knew them would take memory for each one.
    return _TOKEN.finditer(text.replace("\\\\", "__").replace('\\"', "__"))


def to_json(value: Any) -> str:
    """One line of strict JSON, in which NaN and the infinities are null."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except ValueError:
        text = json.dumps(_finite(value), ensure_ascii=False)
    return _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _check_size(text: str) -> None:
    opened = text.count("[") + text.count("{")
    if opened + text.count(",") > MAX_PARTS:
        raise JsonError(f"this has more than {MAX_PARTS:,} commas and brackets; split it up")
    if opened <= MAX_DEPTH:
        return
    depth = 0
    for match in tokens(text):
        depth += NESTING.get(match[0], 0)
        if depth > MAX_DEPTH:
            raise JsonError(f"this nests more than {MAX_DEPTH} levels deep; flatten it")
        if depth <= 0:
            return  # The parser stops here too.


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    return [_finite(item) for item in value] if isinstance(value, list | tuple) else value
