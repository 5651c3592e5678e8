"""A caller's tools, and the calls in a conversation, checked. They have OpenAI's shapes."""

import hashlib
import json
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from kvfork._input.arguments import as_flag, as_string, check_data, is_list, refuse
from kvfork.errors import InputError

Tool: TypeAlias = Mapping[str, Any]
ToolChoice: TypeAlias = Literal["auto", "none", "required"] | Mapping[str, Any]

_NAME = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_TOOL = '{"type": "function", "function": {"name": ..., "parameters": a JSON schema}}'
_CALL = '{"id": ..., "function": {"name": ..., "arguments": ...}}'
_CHOICES = '"auto", "none", "required" or {"type": "function", "function": {"name": ...}}'
_ID_CHARACTERS = string.digits + string.ascii_letters


@dataclass(frozen=True)
class Tools:
    listed: list[Tool]
    """What the model is shown, whatever it may call, so that a choice costs no cached token."""
    allowed: dict[str, Mapping[str, Any]]
    """By name, the schemas of those that it may call."""
    is_forced: bool
    is_parallel: bool
    strict: frozenset[str] = frozenset()
    """The names of those whose schemas must be enforced whole, or else refused."""


def as_tools(tools: Any, choice: object = "auto", parallel: object = True) -> Tools | None:
    if tools is not None and not is_list(tools):
        refuse("tools", tools, f"a list of {_TOOL}")
    given = [] if tools is None else list(tools)
    check_data("tools", given)
    schemas: dict[str, Mapping[str, Any]] = {}
    listed: list[Tool] = []
    strict: frozenset[str] = frozenset()
    for number, tool in enumerate(given):
        function = _as_function(f"tool {number} of tools", tool)
        if function["name"] in schemas:
            raise InputError(f"tools has two that are named {function['name']}; rename one")
        schemas[function["name"]] = function["parameters"]
        if as_flag(f"strict of tool {number} of tools", function.pop("strict", True)):
            strict |= {function["name"]}
        listed.append({"type": "function", "function": function})

    is_parallel = as_flag("parallel_tool_calls", parallel)
    if isinstance(choice, Mapping) and (named := _function_of(choice)):
        if not isinstance(name := named.get("name"), str) or name not in schemas:
            refuse("the name in tool_choice", name, f"one of those in tools: {list(schemas)}")
        return Tools(
            listed, {name: schemas[name]}, is_forced=True, is_parallel=False, strict=strict
        )
    if choice not in ("auto", "none", "required"):
        refuse("tool_choice", choice, _CHOICES)
    if choice == "required" and not listed:
        raise InputError('tool_choice is "required", but there is nothing to call; give tools')
    allowed = {} if choice == "none" else schemas
    return Tools(listed, allowed, choice == "required", is_parallel, strict) if listed else None


def as_calls(name: str, calls: Any) -> list[dict[str, Any]]:
    """As templates take them: with a dict of arguments."""
    if not is_list(calls):
        refuse(f"tool_calls of {name}", calls, f"a list of {_CALL}")
    checked = []
    for number, call in enumerate(calls):
        place = f"call {number} of {name}"
        if not (function := _function_of(call)) or not isinstance(function.get("name"), str):
            refuse(place, call, _CALL)
        arguments = given = function.get("arguments") or {}
        if isinstance(given, str):
            try:
                arguments = json.loads(given)
            except (ValueError, RecursionError):
                arguments = None
        if not isinstance(arguments, Mapping):
            refuse(f"the arguments of {place}", given, "a dict, or a JSON object as a string")
        check_data(f"the arguments of {place}", arguments)
        read = {"name": function["name"], "arguments": arguments}
        checked.append({**call, **({} if "function" in call else read), "function": read})
    return checked


def call_id(source: object) -> str:
    """Nine letters and digits, which is all that Mistral's templates take."""
    digest = hashlib.sha256(repr(source).encode()).digest()
    return "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest[:9])


def _function_of(value: object) -> dict[str, Any] | None:
    """Chat completions nest it, and the Responses API does not."""
    if not isinstance(value, Mapping) or value.get("type", "function") != "function":
        return None
    if not isinstance(function := value.get("function", value), Mapping):
        return None
    return {key: item for key, item in function.items() if key != "type" and item is not None}


def _as_function(place: str, tool: object) -> dict[str, Any]:
    if not (function := _function_of(tool)):
        refuse(place, tool, _TOOL)
    if not isinstance(name := function.get("name"), str) or not _NAME.fullmatch(name):
        refuse(f"the name of {place}", name, "1 to 128 letters, digits or any of _ . : -")
    # Some templates fail without these two.
    as_string(f"the description of {place}", function.setdefault("description", ""))
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    if isinstance(schema, type) and hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
        refuse(f"the parameters of {place}", schema, 'a JSON schema whose type is "object"')
    try:
        json.dumps(function := function | {"parameters": schema}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place} is not JSON ({error}); give it only JSON's values") from None
    return function
