"""A tool's parameters: the grammar of its arguments in a notation, and reading them back.

A notation's own spelling serves for plain strings, lists of strings, constants, and arrays and
objects of those. Any other value is written as JSON, which llguidance holds to all of its schema.
"""

import json
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, TypeAlias

from kvfork._generation.grammar import as_schema, field_schema
from kvfork._generation.lark import ANY_TEXT, Lark, either, escaped, literal
from kvfork._generation.schema import enforceable, without_unknown_formats
from kvfork._text import notations
from kvfork._text.notations import GEMMA_QUOTE, PUNCTUATION, to_json, written_key
from kvfork._text.reply_formats import Notation
from kvfork.errors import InputError

_Schema: TypeAlias = Mapping[str, Any]

# The keywords that bind nothing.
_NOTES = {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
_NOTES |= {"$schema", "$comment", "$defs", "definitions", "nullable"}
_OF_OBJECTS = {"type", "properties", "required", "additionalProperties"}
_CONSTANTS = {"null": ("null", "None"), "boolean": ("true", "false", "True", "False")}
_STRING = {"type": "string"}
_NULL = {"type": "null"}
_SINGLE_QUOTED = r"""/'(?:[^'\\]|\\['"\\nrt])*'/"""
_ANY_KEY = "/[A-Za-z_][0-9A-Za-z_]*/"
# As templates print it, so that the next turn finds the call in the cache.
_JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_MOST_LEVELS = 4  # Of references, arrays and objects. What lies deeper is JSON.


class Parameters:
    def __init__(self, name: str, schema: _Schema, notation: Notation) -> None:
        self._name = f"the schema of the tool {name}"
        self.checked = as_schema(self._name, schema)
        self._root = _closed(without_unknown_formats(self.checked.source))
        self._notation = notation

    def read(self, text: str, start: int, quote: str) -> tuple[dict[str, Any], int]:
        if self._notation == "json":
            return notations.read_json(text, start)
        if self._notation == "xml":
            return notations.read_xml(text, start, self._is_text)
        return notations.read_keywords(text, start, quote)

    def grammar(self, lark: Lark, library: ModuleType) -> str:
        self._lark, self._library = lark, library
        if self._notation == "json":
            return self._json(self._root)
        root = next(self._choices(self._root))
        if not _is_plain_object(root) or len(list(self._choices(self._root))) > 1:
            raise InputError(
                f"{self._name} has {min(_bare(self._root).keys() - _OF_OBJECTS, default='a fault')}"
                " at its top, but this model writes its arguments one by one; give it only "
                "properties and required there"
            )
        return self._members(root, 0)

    def _choices(self, schema: Any, level: int = 0) -> Iterator[Any]:
        """The simpler schemas of which a value must fit one."""
        if not isinstance(schema, Mapping) or level > _MOST_LEVELS:
            yield schema
            return
        bare = _bare(schema)
        kinds, values = bare.get("type"), bare.get("enum", [bare.get("const")])
        if bare.keys() == {"$ref"} and (target := self._definition(bare["$ref"])):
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

    def _definition(self, reference: object) -> Any:
        for section in ("$defs", "definitions"):
            name = str(reference).removeprefix(f"#/{section}/")
            if name != reference and isinstance(definitions := self._root.get(section), Mapping):
                return definitions.get(name)
        return None

    def _members(self, schema: _Schema, level: int) -> str:
        lark, marks = self._lark, PUNCTUATION[self._notation]
        comma, schema = literal(marks.comma), _closed(schema)
        properties = schema.get("properties", {})
        if not properties and (other := schema.get("additionalProperties", {})) is not False:
            key = f"{literal(marks.before_key)} {_ANY_KEY} {literal(marks.after_key)}"
            member = lark.rule(f"{key} {self._argument(other, level)}")
            return f"({member} ({comma} {member})*)?"
        # Gemma's template shows them, and prints them again, in this order.
        keys = sorted(properties, key=str.lower) if self._notation == "gemma" else list(properties)
        first = rest = ""  # From each key on: with no member before it, and with one.
        for key in reversed(keys):
            value = self._argument(properties[key], level)
            member = lark.rule(f"{literal(written_key(self._notation, key))} {value}")
            is_needed = key in schema.get("required", ())
            first = lark.rule(either([f"{member} {rest}", *[first] * (not is_needed)]))
            rest = lark.rule(f"({comma} {member}){'?' * (not is_needed)} {rest}")
        return first

    def _argument(self, schema: Any, level: int) -> str:
        if self._notation != "xml":
            return self._value(schema, level)
        end, choices = PUNCTUATION["xml"].after_value, list(self._choices(schema))
        if not _are_strings(choices):
            return f"{either(self._constant(c) or self._json(c) for c in choices)} {literal(end)}"
        if _STRING in choices:
            return self._lark.rule(f"/{ANY_TEXT}{escaped(end)}/", "[lazy]")
        return f"{either(self._constant(c) or literal(c) for c in choices)} {literal(end)}"

    def _is_text(self, key: str, value: str) -> bool:
        root = _closed(next(self._choices(self._root)))
        schema = root.get("properties", {}).get(key, root.get("additionalProperties"))
        choices = list(self._choices(schema))
        if _are_strings(choices):
            return not (_NULL in choices and value in _CONSTANTS["null"])
        return False

    def _value(self, schema: Any, level: int) -> str:
        choices = self._choices(schema, level)
        return self._lark.rule(either(self._choice(choice, level) for choice in choices))

    def _choice(self, schema: Any, level: int) -> str:
        lark, is_gemma = self._lark, self._notation == "gemma"
        quote = lark.marked(GEMMA_QUOTE)
        if isinstance(schema, str):
            if is_gemma:
                return f"{quote} {literal(schema)} {quote}"
            in_python = repr(schema) if schema.isprintable() else to_json(schema)
            return either(map(literal, [to_json(schema), in_python]))
        if schema == _STRING:
            if is_gemma:
                return f"{quote} {lark.through(GEMMA_QUOTE, f'/{ANY_TEXT}/')}"
            return either([self._json(_STRING), _SINGLE_QUOTED])
        if isinstance(schema, Mapping) and level < _MOST_LEVELS:
            if schema.get("type") == "array" and schema.keys() == {"type", "items"}:
                item = self._value(schema["items"], level + 1)
                return f'"[" ({item} ({literal(PUNCTUATION[self._notation].comma)} {item})*)? "]"'
            if is_gemma and schema.get("type") == "object" and _is_plain_object(schema):
                return f'"{{" {self._members(schema, level + 1)} "}}"'
        return self._constant(schema) or self._json(schema)

    @staticmethod
    def _constant(schema: Any) -> str:
        kinds = (kind for kind in _CONSTANTS if schema == {"type": kind})
        return either(literal(word) for kind in kinds for word in _CONSTANTS[kind])

    def _json(self, schema: Any) -> str:
        schema = {"const": schema} if isinstance(schema, str) else schema
        if schema is not self._root and '"$ref"' in json.dumps(schema):
            schema = field_schema(self._root, schema)
        try:
            source = enforceable(json.dumps(schema))
            compiled = self._library.LLMatcher.grammar_from_json_schema(source, None, _JSON_LAYOUT)
        except (InputError, ValueError) as error:
            raise InputError(str(error).replace("json_schema", self._name, 1)) from None
        return self._lark.include(compiled)


def _bare(schema: _Schema) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in _NOTES}


def _closed(schema: _Schema) -> _Schema:
    """An object with no keys but those that it names: a function would refuse any other."""
    schema = {**schema, "type": "object"}
    if not _is_plain_object(_bare(schema)) or not schema.keys() & {"properties", "required"}:
        return schema
    properties, other = schema.get("properties", {}), schema.get("additionalProperties", {})
    unlisted = {key: other for key in schema.get("required", ()) if key not in properties}
    return {"additionalProperties": False, **schema, "properties": properties | unlisted}


def _is_plain_object(schema: Any) -> bool:
    return (
        isinstance(schema, Mapping)
        and schema.keys() <= _OF_OBJECTS
        and isinstance(schema.get("properties", {}), Mapping)
        and isinstance(required := schema.get("required", []), list)
        and all(isinstance(key, str) for key in required)
    )


def _are_words(values: object, kinds: object) -> bool:
    """Whether an enum has only strings and null, and its type allows them."""
    allowed = ["string", "null"] if kinds is None else kinds if isinstance(kinds, list) else [kinds]
    return (
        isinstance(values, list)
        and bool(values)
        and all({str: "string", type(None): "null"}.get(type(v)) in allowed for v in values)
    )


def _are_strings(choices: list[Any]) -> bool:
    return all(isinstance(choice, str) or choice in (_STRING, _NULL) for choice in choices)
