"""One call of `extract`: each field of a schema is a question of its own."""

import json
import re
from collections.abc import Mapping
from typing import Any

from kvfork._document.ask import Asking
from kvfork._document.questions import Questions
from kvfork._generation.grammar import as_schema, field_schema
from kvfork._input.rows import Rows
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work
from kvfork.errors import Error, InputError
from kvfork.results import Extraction, Generation

_ACROSS_FIELDS = ("allOf", "anyOf", "oneOf", "if", "not", "dependentSchemas")
_WORD_BREAK = re.compile(r"_+|(?<=[a-z])(?=[A-Z])")


class Fields:
    def __init__(self, engine: Engine, schema: object, max_new_tokens: object) -> None:
        self._engine = engine
        self._class = schema if hasattr(schema, "model_validate_json") else None
        root = json.loads(as_schema("the schema", schema).source)
        properties = _properties(root)
        self.names = list(properties)
        self._questions = [_question(name, field) for name, field in properties.items()]
        self._settings = {
            "json_schema": [field_schema(root, field) for field in properties.values()],
            "max_new_tokens": max_new_tokens,
        }
        try:  # A bad field is the call's fault, and not each document's.
            self._asking(self.questions("raise"), "raise", False).check()
        except Error as error:
            raise self._in_field(error, error.row) from None

    def questions(self, errors: Any = "return") -> Questions:
        return Questions(self._engine, Rows(self._questions, single=False, errors=errors))

    def extract(self, name: str | None, asked: Questions, progress: Progress) -> Work[Extraction]:
        answers: list[Generation] = yield from self._asking(asked, "return", progress).run()
        values, sources, errors = {}, {}, []
        for row, (field, answer) in enumerate(zip(self.names, answers, strict=True)):
            if answer.finish_reason == "stop":
                values[field] = json.loads(answer.text)
                sources[field] = next(iter(answer.sources), None)
            else:
                errors.append(self._in_field(answer.error or _cut_short(answer), row))
        if errors or self._class is None:
            return Extraction(name, values, sources, None, next(iter(errors), None))
        try:
            parsed = self._class.model_validate_json(json.dumps(values))
        except ValueError as error:
            refusal = Error(f'the class refuses the values, which errors="return" gives: {error}')
            return Extraction(name, values, sources, None, refusal)
        return Extraction(name, values, sources, parsed)

    def _asking(self, asked: Questions, errors: str, progress: Progress) -> Asking:
        settings = self._settings | {"errors": errors, "progress": progress}
        return Asking(asked, settings, False, int(asked.has_text), None)

    def _in_field(self, error: Error, row: int | None) -> Error:
        return error if row is None else type(error)(f"field {self.names[row]!r}: {error.args[0]}")


def _properties(root: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if isinstance(reference := root.get("$ref"), str):  # As for a class that holds itself.
        *_, group, name = ["", *reference.split("/")]
        if isinstance(named := root.get(group), Mapping) and isinstance(named.get(name), Mapping):
            root = named[name]
    if keyword := next((each for each in _ACROSS_FIELDS if each in root), None):
        raise InputError(
            f"the schema has {keyword} over its fields, but each field is asked alone; list them "
            'all under "properties"'
        )
    properties = root.get("properties")
    if not (properties and isinstance(properties, dict)) or not all(
        isinstance(field, dict) for field in properties.values()
    ):
        raise InputError(
            "the schema must be an object with a schema for each field, such as "
            '{"properties": {"fee": {"type": "integer", "description": "What is the fee?"}}}'
        )
    return properties


def _question(name: str, field: dict[str, Any]) -> str:
    if isinstance(description := field.get("description"), str) and description.strip():
        return description
    words = _WORD_BREAK.sub(" ", name).strip().lower()
    return f"{words}?" if field.get("type") == "boolean" else f"What is the {words}?"


def _cut_short(answer: Generation) -> Error:
    return Error(
        f"the value was not complete after {len(answer.token_ids):,} tokens; raise max_new_tokens, "
        "or bound the value with maxLength, maxItems or maximum"
    )
