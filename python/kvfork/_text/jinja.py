"""The Jinja dialect that chat templates are written in. Imported only when one is rendered."""

import functools
import json
from datetime import datetime
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from kvfork.errors import ModelError

# What templates get for today, so that a prefix does not go stale at midnight. It is the day that
# Llama 3's templates fall back on. Saved documents depend on it.
_TODAY = datetime(2024, 7, 26)


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's text for training. Here it is just its body."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(pattern: str) -> str:
    # The month's name must not follow the process's locale either.
    return _TODAY.strftime(pattern.replace("%b", "Jul").replace("%B", "July"))


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which models were not trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@functools.lru_cache(maxsize=16)
def compile_template(source: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(
            f"The model's chat template is broken at line {error.lineno}: {error.message} "
            "Download or save its tokenizer again."
        ) from error
