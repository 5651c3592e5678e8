"""A tool's parameters: the grammar of its arguments in a notation, and reading them back.

A notation's own spelling serves for plain strings, listed strings, constants, and arrays and
objects of those. Any other value is written as JSON, which llguidance holds to all of its schema.
"""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from types import ModuleType
from typing import Any, TypeAlias

from kvfork._generation.grammar import as_schema, field_schema
from kvfork._generation.lark import ANY_TEXT, Lark, either, escaped, literal
from kvfork._generation.schema import enforceable, for_a_tool
from kvfork._text import notations
from kvfork._text.notations import GEMMA_QUOTE, PUNCTUATION, to_json, written_key
from kvfork._text.reply_formats import Notation
from kvfork.errors import InputError

_Schema: TypeAlias = dict[str, Any]
_Choice: TypeAlias = _Schema | str
"""A schema without its notes, or the one string that it allows."""

_DEFINITIONS = ("$defs", "definitions")
# The keywords that bind nothing.
_NOTES = {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
_NOTES |= {"$schema", "$id", "$comment", "example", "nullable", *_DEFINITIONS}
_OF_OBJECTS = {"type", "properties", "required", "additionalProperties"}
_NAMES_ARGUMENTS = re.compile(r'"(properties|\$ref)"')
_CONSTANTS = {"null": ("null", "None"), "boolean": ("true", "false", "True", "False")}
_STRING = {"type": "string"}
_NULL = {"type": "null"}
_SINGLE_QUOTED = r"""/'(?:[^'\\]|\\['"\\nrt])*'/"""
_ANY_KEY = "/[A-Za-z_][0-9A-Za-z_]*/"
# As templates print it, so that the next turn finds the call in the cache.
_JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# What lies deeper, or has more, is JSON.
_MOST_LEVELS = 4
_MOST_CHOICES = 1000


class Parameters:
    def __init__(
        self, tool: str, schema: Mapping[str, Any], notation: Notation, *, is_strict: bool = False
    ) -> None:
        self.name = f"the schema of the tool {tool}"
        self.notation = notation
        self.checked = as_schema(self.name, schema)
        self.root = root = for_a_tool(self.checked.source, is_strict=is_strict)
        if target := self._target(_bare(root)):  # As pydantic writes a class that holds itself.
            root = target | {key: root[key] for key in _DEFINITIONS if key in root}
        if not is_strict and notation != "json" and root.get("properties"):
            # Arguments that are written one by one cannot keep a rule across them.
            rules = {key: rule for key, rule in _bare(root).items() if key not in _OF_OBJECTS}
            if not _NAMES_ARGUMENTS.search(json.dumps(rules)):
                root = {key: value for key, value in root.items() if key not in rules}
        self.root = _closed(root)

    def read(self, text: str, start: int, quote: str) -> tuple[dict[str, Any], int]:
        if self.notation == "json":
            return notations.read_json(text, start)
        if self.notation == "xml":
            return notations.read_xml(text, start, self._is_text)
        return notations.read_keywords(text, start, quote)

    def choices(self, schema: object) -> list[_Choice]:
        """The simpler schemas of which a value must fit one."""
        found = list(islice(self._choices(schema, 0), _MOST_CHOICES + 1))
        return found if len(found) <= _MOST_CHOICES else [{"allOf": [schema]}]

    def _choices(self, schema: object, level: int) -> Iterator[_Choice]:
        if not isinstance(schema, dict) or level > _MOST_LEVELS:
            yield {"allOf": [schema]}
            return
        bare = _bare(schema)
        kinds, values = bare.get("type"), bare.get("enum", [bare.get("const")])
        if target := self._target(bare):
            yield from self._choices(target, level + 1)
        elif bare.keys() == {"anyOf"} and isinstance(bare["anyOf"], list) and bare["anyOf"]:
            for choice in bare["anyOf"]:
                yield from self._choices(choice, level + 1)
        elif bare.keys() == {"type"} and isinstance(kinds, list) and kinds:
            yield from ({"type": kind} for kind in kinds)
        elif bare.keys() - {"type"} in ({"enum"}, {"const"}) and _are_words(values, kinds):
            yield from (_NULL if value is None else value for value in values)
        else:
            yield bare

    def _target(self, bare: _Schema) -> _Schema | None:
        """What a schema refers to, if it does nothing else."""
        for section in _DEFINITIONS if bare.keys() == {"$ref"} else ():
            _, found, name = str(bare["$ref"]).partition(f"#/{section}/")
            definitions = self.root.get(section)
            if found and isinstance(definitions, dict) and isinstance(definitions.get(name), dict):
                return dict(definitions[name])
        return None

    def _is_text(self, key: str, value: str) -> bool:
        other = self.root.get("additionalProperties")
        choices = self.choices(self.root.get("properties", {}).get(key, other))
        if _NULL in choices and value in _CONSTANTS["null"]:
            return False
        # A template prints a string that has rules without the quotes that the grammar asks for.
        kinds = [each.get("type") for each in choices if isinstance(each, dict)]
        is_bare = all(kind in ("string", "null") for kind in kinds) and not value.startswith('"')
        return _are_strings(choices) or is_bare


class ArgumentGrammar:
    def __init__(self, parameters: Parameters, lark: Lark, library: ModuleType) -> None:
        self._parameters, self._lark, self._library = parameters, lark, library
        self._notation = parameters.notation
        self._values: dict[tuple[str, int], str] = {}

    def written(self) -> str:
        root = self._parameters.root
        if self._notation == "json":
            return self._json(root)
        if not _is_plain_object(bare := _bare(root)):
            fault = min(bare.keys() - _OF_OBJECTS, default="malformed properties or required")
            raise InputError(
                f"{self._parameters.name} has {fault} at its top, but this model writes its "
                "arguments one by one; give it only properties and required there"
            )
        if root.get("properties") or (other := root.get("additionalProperties", {})) is False:
            return self._members(root, 0)
        marks = PUNCTUATION[self._notation]
        key = f"{literal(marks.before_key)} {_ANY_KEY} {literal(marks.after_key)}"
        return self._list(self._lark.rule(f"{key} {self._argument(other, 0)}"))

    def _members(self, schema: _Schema, level: int) -> str:
        lark, comma = self._lark, literal(PUNCTUATION[self._notation].comma)
        properties, required = schema.get("properties", {}), set(schema.get("required", ()))
        # Gemma's template shows them, and prints them again, in this order.
        keys = sorted(properties, key=str.lower) if self._notation == "gemma" else list(properties)
        first = rest = ""  # From each key on: with no member before it, and with one.
        for key in reversed(keys):
            spelled = literal(written_key(self._notation, key))
            if level and self._notation == "python":
                spelled = f'{self._choice(key, level)} ": "'
            member = lark.rule(f"{spelled} {self._argument(properties[key], level)}")
            is_optional = key not in required
            first = lark.rule(either([f"{member} {rest}", *[first] * is_optional]))
            rest = lark.rule(f"({comma} {member}){'?' * is_optional} {rest}")
        return first

    def _list(self, item: str) -> str:
        return f"({item} ({literal(PUNCTUATION[self._notation].comma)} {item})*)?"

    def _argument(self, schema: object, level: int) -> str:
        if self._notation != "xml":
            return self._value(schema, level)
        end, choices = PUNCTUATION["xml"].after_value, self._parameters.choices(schema)
        spell = literal if _are_strings(choices) else self._json
        if _are_strings(choices) and _STRING in choices:
            return self._lark.rule(f"/{ANY_TEXT}{escaped(end)}/", "[lazy]")
        values = (
            spell(c) if isinstance(c, str) else _constant(c) or self._json(c) for c in choices
        )
        return f"{either(values)} {literal(end)}"

    def _value(self, schema: object, level: int) -> str:
        choices = self._parameters.choices(schema)
        if (key := (json.dumps(choices), level)) not in self._values:
            self._values[key] = self._lark.rule(either(self._choice(c, level) for c in choices))
        return self._values[key]

    def _choice(self, choice: _Choice, level: int) -> str:
        lark, is_gemma = self._lark, self._notation == "gemma"
        quote = lark.marked(GEMMA_QUOTE)
        if isinstance(choice, str):
            if is_gemma:
                return f"{quote} {literal(choice)} {quote}"
            in_python = repr(choice) if choice.isprintable() else to_json(choice)
            return either(map(literal, [to_json(choice), in_python]))
        if choice == _STRING:
            if is_gemma:
                return f"{quote} {lark.through(GEMMA_QUOTE, f'/{ANY_TEXT}/')}"
            return either([self._json(_STRING), _SINGLE_QUOTED])
        kind = choice.get("type") if level < _MOST_LEVELS else None
        if kind == "array" and choice.keys() == {"type", "items"}:
            return f'"[" {self._list(self._value(choice["items"], level + 1))} "]"'
        if kind == "object" and _is_plain_object(choice) and choice.get("properties"):
            return f'"{{" {self._members(_closed(choice), level + 1)} "}}"'
        return _constant(choice) or self._json(choice)

    def _json(self, choice: _Choice) -> str:
        schema, root = (
            {"const": choice} if isinstance(choice, str) else choice,
            self._parameters.root,
        )
        try:
            if schema is not root and '"$ref"' in json.dumps(schema):
                schema = field_schema(root, schema)
            source = enforceable(json.dumps(schema))
            compiled = self._library.LLMatcher.grammar_from_json_schema(source, None, _JSON_LAYOUT)
        except ValueError as error:
            cause = str(error).replace("json_schema", "it", 1)
            raise InputError(f"{self._parameters.name} is unusable: {cause}") from None
        return self._lark.include(compiled)


def _bare(schema: _Schema) -> _Schema:
    return {key: value for key, value in schema.items() if key not in _NOTES and key[:2] != "x-"}


def _closed(schema: _Schema) -> _Schema:
    """An object with no keys but those that it names: a function would refuse any other."""
    schema = schema | {"type": "object"}
    if not _is_plain_object(_bare(schema)) or not schema.keys() & {"properties", "required"}:
        return schema
    properties, other = schema.get("properties", {}), schema.get("additionalProperties", {})
    unlisted = {key: other for key in schema.get("required", ()) if key not in properties}
    return {"additionalProperties": False, **schema, "properties": properties | unlisted}


def _is_plain_object(bare: _Schema) -> bool:
    return (
        bare.keys() <= _OF_OBJECTS
        and isinstance(bare.get("properties", {}), dict)
        and isinstance(required := bare.get("required", []), list)
        and all(isinstance(key, str) for key in required)
    )


def _constant(bare: _Schema) -> str:
    kinds = (kind for kind in _CONSTANTS if bare == {"type": kind})
    return either(literal(word) for kind in kinds for word in _CONSTANTS[kind])


def _are_words(values: object, kinds: object) -> bool:
    """Whether an enum has only strings and null, and its type allows them."""
    allowed = ["string", "null"] if kinds is None else kinds if isinstance(kinds, list) else [kinds]
    return (
        isinstance(values, list)
        and bool(values)
        and all({str: "string", type(None): "null"}.get(type(v)) in allowed for v in values)
    )


def _are_strings(choices: list[_Choice]) -> bool:
    return all(isinstance(choice, str) or choice in (_STRING, _NULL) for choice in choices)
