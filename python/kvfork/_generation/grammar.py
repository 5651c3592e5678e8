"""A JSON schema or a regex, checked for what llguidance would not survive.

Its own limits apply too late for these, and no one limit on size would leave room for real schemas.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from kvfork._input import limits
from kvfork._input.arguments import as_string, check_data, check_size, refuse
from kvfork.errors import InputError

# llguidance spells each of these out, in thousands of bytes, before its own limits apply.
_UNICODE_CLASS = re.compile(r"\\[dDwWpP]")
# It then goes through each character of each range.
_IGNORES_CASE = re.compile(r"\(\?[a-zA-Z]*i")
_WAY_OUT = "simplify it"
_DEFINITIONS = ("$defs", "definitions")
_DEFINITION = re.compile(r"#/(\$defs|definitions)/")

Schema: TypeAlias = Mapping[str, Any] | type
"""A JSON schema, or a class that has `model_json_schema()`."""


@dataclass(frozen=True)
class Grammar:
    setting: str
    """Either "json_schema" or "regex", or what else its faults are blamed on."""
    source: str
    reference_levels: int = 0
    """At least as many as the deepest way through a schema's references has."""
    written: str = ""
    """The start of its text, which the prompt has already."""
    is_compiled: bool = False
    """It is in llguidance's own form, and was made of parts that have been checked."""

    def __post_init__(self) -> None:
        if self.is_compiled:
            return
        name, source, levels = self.setting, self.source, self.reference_levels
        check_size(name, len(source), limits.MAX_GRAMMAR_CHARACTERS, "characters", _WAY_OUT)
        classes = len(_UNICODE_CLASS.findall(source))
        check_size(name, classes, limits.MAX_GRAMMAR_CLASSES, r"classes such as \w", _WAY_OUT)
        folded = source.count("[") if _IGNORES_CASE.search(source) else 0
        check_size(name, folded, limits.MAX_FOLDED_CLASSES, "brackets beside (?i)", _WAY_OUT)
        check_size(name, levels, limits.MAX_REFERENCE_LEVELS, "levels of references", _WAY_OUT)


def as_regex(name: str, value: Any) -> Grammar:
    return Grammar(name, as_string(name, value))


def field_schema(root: Mapping[str, Any], field: object) -> Any:
    """One of a schema's properties, with the definitions that it may refer to."""
    for _, part in _objects([field, *(root.get(key) for key in _DEFINITIONS)], 1):
        if isinstance(target := part.get("$ref"), str) and not _DEFINITION.match(target):
            raise InputError(
                f"a field refers to {target[:100]!r}, but each is asked alone; put what it refers "
                'to under "$defs"'
            )
    definitions = {key: root[key] for key in _DEFINITIONS if key in root}
    return {**field, **definitions} if isinstance(field, Mapping) else field


def as_schema(name: str, value: Any) -> Grammar:
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        value = value.model_json_schema()
    if not isinstance(value, Mapping):
        refuse(name, value, 'a dict, such as {"type": "object"}, or a pydantic class')
    if "x-guidance" in value:
        raise InputError(f"{name} has x-guidance, which could let invalid text through; remove it")
    check_data(name, value)
    try:
        source = json.dumps(dict(value), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not JSON ({error}); give it only JSON's values") from None

    levels = required = 0
    for depth, part in _objects(value, 1):
        levels += depth if "$ref" in part else 0
        if isinstance(names := part.get("required"), list | tuple):
            required += len(names)  # llguidance overflows its stack on 60,000.
    check_size(name, required, limits.MAX_REQUIRED, "required properties", _WAY_OUT)
    return Grammar(name, source, levels)


def _objects(value: object, depth: int) -> Iterator[tuple[int, Mapping[str, Any]]]:
    if isinstance(value, Mapping):
        yield depth, value
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from _objects(item, depth + 1)
