"""The parts of the listing that a shell and an HTTP client see."""

import json
import re
import tempfile
from pathlib import Path

import click
import tiny_models
from serving import serving

from kvfork.cli import main

NOT_IN_THE_SCHEMA = ["/", "/openapi.json"]


def commands(command=main, name="kvfork"):
    facts, arguments = [], 0
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            arguments += 1
            label = f"{arguments}: argument"
        else:
            label = max(parameter.opts, key=len)
        facts += [f"{label}{fact}" for fact in _parameter_facts(parameter, label)]
    listing = {f"$ {name}": facts}
    for word, subcommand in sorted(getattr(command, "commands", {}).items()):
        listing |= commands(subcommand, f"{name} {word}")
    return listing


def _parameter_facts(parameter, label):
    is_option = isinstance(parameter, click.Option)
    if parameter.required:
        yield " (required)"
    elif is_option and parameter.is_flag:
        yield " (switch)"
    else:
        # A missing default is None or a sentinel, by click's release.
        yield (
            f" = {parameter.default!r}" if isinstance(parameter.default, str | int | float) else ""
        )
    if parameter.multiple or parameter.nargs == -1:
        yield " may repeat"
    if parameter.envvar:
        yield f" or ${parameter.envvar}"
    if is_option:
        yield from (f" or {name}" for name in parameter.opts if name != label)
    yield from (f" has the opposite {name}" for name in parameter.secondary_opts)
    yield from (f" may be {choice}" for choice in getattr(parameter.type, "choices", []))


def routes():
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(tiny_models.write_llama(Path(folder) / "model")) as client,
    ):
        listing = {
            f"GET {path}": [] for path in NOT_IN_THE_SCHEMA if client.http.get(path).is_success
        }
        document = client.get("/openapi.json")
        metrics = re.findall(r"^# TYPE (kvfork_.*)", client.http.get("/metrics").text, re.MULTILINE)
    named = document["components"]["schemas"]
    for path, operations in sorted(document["paths"].items()):
        for method, operation in sorted(operations.items()):
            facts = _operation_facts(operation, named)
            listing[f"{method.upper()} {path}"] = list(dict.fromkeys(facts))
    listing["GET /metrics"] += sorted(each for each in metrics if "_created " not in each)
    return listing


def _operation_facts(operation, named):
    for parameter in operation.get("parameters", []):
        yield from _fields(f"{parameter['in']}.{parameter['name']}", parameter["schema"], named)
    for kind, content in operation.get("requestBody", {}).get("content", {}).items():
        yield from _fields("form" if "form" in kind else "body", content["schema"], named)
    for status, reply in operation["responses"].items():
        # Every route's refusal has the same fields, which are listed under one.
        if status.startswith("2") or operation.get("operationId", "").startswith("health"):
            for kind, content in reply.get("content", {}).items():
                yield f"{status} is {kind}"
                yield from _fields(status, content.get("schema", {}), named)


def _fields(path, schema, named):
    """A line for each type that a field may have. Limits of size may grow, and are left out."""
    if "$ref" in schema:
        schema = named[schema["$ref"].rpartition("/")[2]] | schema
    is_input = not path[0].isdigit()
    if is_input and schema.get("default") is not None:
        yield f"{path} = {json.dumps(schema['default'])}"
    if values := schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield from (f"{path}: {json.dumps(value)}" for value in values)
    elif "properties" in schema:
        for name, field in schema["properties"].items():
            if is_input and name in schema.get("required", []):
                yield f"{path}.{name} (required)"
            yield from _fields(f"{path}.{name}", field, named)
    elif "items" in schema:
        yield from _fields(f"{path}[]", schema["items"], named)
    elif "prefixItems" in schema:
        for i, item in enumerate(schema["prefixItems"]):
            yield from _fields(f"{path}[{i}]", item, named)
    elif isinstance(schema.get("additionalProperties"), dict):
        yield from _fields(f"{path}.*", schema["additionalProperties"], named)
    elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
        for alternative in alternatives:
            yield from _fields(path, alternative, named)
    else:
        yield f"{path}: {schema.get('type', 'any')}"
