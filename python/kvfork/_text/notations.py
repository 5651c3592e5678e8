"""A call's arguments in each notation. Any value may be JSON, in all of them."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kvfork._text.reply_formats import Notation


class Punctuation(NamedTuple):
    before_key: str
    after_key: str
    after_value: str
    comma: str


PUNCTUATION = {
    "xml": Punctuation("<parameter=", ">\n", "\n</parameter>\n", ""),
    "python": Punctuation("", "=", "", ", "),
    "gemma": Punctuation("", ":", "", ","),
}
GEMMA_QUOTE = '<|"|>'
CONSTANTS = {"True": "true", "False": "false", "None": "null"}
"""Templates print these as Python does."""

_WORD = r"""[^\s,:=(){}\[\]"'<>]+"""
_DOUBLE_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PARAMETER = re.compile(rf"<parameter=({_DOUBLE_QUOTED}|[^>]*)>\n(.*?)\n</parameter>\n", re.DOTALL)
_ESCAPED = {"\\n": "\n", "\\r": "\r", "\\t": "\t", "\\'": "'", '\\"': '"', "\\\\": "\\"}


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def written_key(notation: Notation, key: str) -> str:
    marks = PUNCTUATION[notation]
    return marks.before_key + (key if re.fullmatch(_WORD, key) else to_json(key)) + marks.after_key


def write(notation: Notation, arguments: Mapping[str, Any]) -> str:
    if notation == "json":
        return to_json(arguments)
    marks = PUNCTUATION[notation]
    return marks.comma.join(
        written_key(notation, str(key))
        + (value if notation == "xml" and isinstance(value, str) else to_json(value))
        + marks.after_value
        for key, value in arguments.items()
    )


def _finite(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise ValueError(f"{digits[:40]} is too large")
    return number


_JSON = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def read_json(text: str, start: int) -> tuple[dict[str, Any], int]:
    """Each reader also gives where the arguments end, and raises ValueError if they do not."""
    return _JSON.raw_decode(text, start)


def read_xml(
    text: str, start: int, is_text: Callable[[str, str], bool]
) -> tuple[dict[str, Any], int]:
    """Strings have no quotes, so `is_text` tells them from JSON, by the key and the value."""
    arguments = {}
    while found := _PARAMETER.match(text, start):
        key, value, start = found[1], found[2], found.end()
        key = json.loads(key) if key.startswith('"') else key
        as_json = CONSTANTS.get(value, value)
        arguments[key] = value if is_text(key, value) else _JSON.decode(as_json)
    return arguments, start


def read_keywords(text: str, start: int, quote: str) -> tuple[dict[str, Any], int]:
    """Python's and Gemma's, whose strings lie between two of `quote`. They become JSON."""
    quote = re.escape(quote)
    lexeme = re.compile(
        rf"{quote}(?P<raw>.*?){quote}|'(?P<single>(?:[^'\\]|\\.)*)'|{_DOUBLE_QUOTED}"
        rf"|(?P<key>{_WORD})(?=[:=])|{_WORD}|[^\"'<]",
        re.DOTALL,
    )
    parts: list[str] = []
    depth = 0
    while found := lexeme.match(text, start):
        part = found[0]
        depth += (part in ("[", "{")) - (part in ("]", "}", ")"))
        if depth < 0:
            return _JSON.decode(f"{{{''.join(parts)}}}"), start
        if kind := found.lastgroup:
            part = found[kind]
            if kind == "single":
                part = re.sub(r"\\.", lambda pair: _ESCAPED.get(pair[0], pair[0]), part)
            parts.append(json.dumps(part))
        else:
            parts.append(":" if part == "=" else CONSTANTS.get(part, part))
        start = found.end()
    raise ValueError("the arguments do not end")
