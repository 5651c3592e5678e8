"""Runs a chat template in Jinja's sandbox, with the names that transformers gives it.

A template is part of its model, so its time and memory are not metered. Jinja is slow to import, so
this module is imported only when a template is rendered.
"""

import functools
import io
import json
from datetime import datetime
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from kvfork._input.limits import TEMPLATE_GROWTH, TEMPLATE_SPARE_CHARACTERS
from kvfork.errors import InputError, ModelError

# What templates get for today, so that a prefix does not go stale at midnight. It is the day that
# Llama 3's templates fall back on. Saved documents depend on it.
_TODAY = datetime(2024, 7, 26)
_MOST_QUOTED = 500  # Characters of a template's own message.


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


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which models were not trained on."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.lru_cache(maxsize=16)
def _compile(source: str) -> jinja2.Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
    try:
        return sandbox.from_string(source)
    except Exception as error:
        where = f" at line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise ModelError(
            f"The model's chat template is broken{where}: {_cause(error).rstrip('.')}. Download or "
            "save its tokenizer again."
        ) from None


def render(source: str, variables: dict[str, Any]) -> str:
    template, text = _compile(source), io.StringIO()
    try:
        # A caller can set a variable that is printed in every turn, such as eos_token.
        most = TEMPLATE_SPARE_CHARACTERS + TEMPLATE_GROWTH * len(str(variables))
        for piece in template.generate(variables):
            text.write(piece)
            if text.tell() > most:
                _raise_exception(f"it has more than {most:,} characters; shorten template_args")
    except Exception as error:  # A template is a program, and may fail in any way.
        raise InputError(f"the model's chat template refuses this chat: {_cause(error)}") from error
    return text.getvalue()


def _cause(error: Exception) -> str:
    return str(error)[:_MOST_QUOTED] or type(error).__name__
