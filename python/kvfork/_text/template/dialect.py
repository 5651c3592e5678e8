"""The Jinja dialect that chat templates are written in."""

import functools
import io
import json
import pprint
from datetime import datetime
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser

from kvfork._input.limits import MAX_DATA_DEPTH, MAX_TEMPLATE_CHARACTERS
from kvfork._text.template.meter import Meter, Overrun, Unbounded, current_meter
from kvfork._text.template.sandbox import Sandbox
from kvfork.errors import InputError, ModelError

# What templates get for today, so that a prefix does not go stale at midnight. It is the day that
# Llama 3's templates fall back on. Saved documents depend on it.
_TODAY = datetime(2024, 7, 26)
_DATE_CHARACTERS_PER_PATTERN = 512  # The most that Python lets a pattern's widths ask for.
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
    current_meter.get().afford(_DATE_CHARACTERS_PER_PATTERN * len(pattern))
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
    meter = current_meter.get()
    width = indent if isinstance(indent, int) else len(indent or "")
    width += sum(map(len, separators or ()))
    meter.afford(width * MAX_DATA_DEPTH**2)  # Each level keeps its own separator and indent.
    encoder = json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
    return meter.join(encoder.iterencode(value))


class _MeteredText(io.StringIO):
    def write(self, text: str) -> int:
        meter = current_meter.get()
        meter.tick()
        meter.afford(self.tell() + len(text))
        return super().write(text)


def _pprint(value: object) -> str:
    """Metered as it is written, since each item is indented by all the keys above it."""
    text = _MeteredText()
    pprint.PrettyPrinter(stream=text).pprint(value)
    return text.getvalue().removesuffix("\n")


@functools.lru_cache(maxsize=16)
def _compile(source: str) -> jinja2.Template:
    if len(source) > MAX_TEMPLATE_CHARACTERS:
        _refuse(f"has {len(source):,} characters, but may have {MAX_TEMPLATE_CHARACTERS:,}")
    sandbox = Sandbox(
        {"pprint": _pprint, "tojson": _to_json},
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[loopcontrols, _GenerationTag],
    )
    sandbox.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
    try:
        return sandbox.compile_metered(source)
    except jinja2.TemplateSyntaxError as error:
        _refuse(
            f"is broken at line {error.lineno}: {str(error.message)[:_MOST_QUOTED].rstrip('.')}"
        )
    except (RecursionError, SyntaxError, MemoryError, ValueError):  # Python's own limits.
        _refuse("is nested too deeply to compile, or holds a vast number")


def _refuse(fault: str) -> NoReturn:
    raise ModelError(f"The model's chat template {fault}. Download or save its tokenizer again.")


def render(source: str, variables: dict[str, Any]) -> str:
    template = _compile(source)
    outer = current_meter.set(Meter(variables))
    try:
        return template.render(variables)
    except Overrun as overrun:
        raise InputError(
            f"the model's chat template was stopped, as it {overrun}; shorten the chat, or put "
            "another chat_template.jinja in the model's folder"
        ) from None
    except Unbounded as unbounded:
        raise InputError(
            f"the model's chat template {unbounded}, which kvfork does not run; put a "
            "chat_template.jinja without it in the model's folder"
        ) from None
    except Exception as error:  # A template is a program, and may fail in any way.
        cause = str(error)[:_MOST_QUOTED] or type(error).__name__
        raise InputError(f"the model's chat template refuses this chat: {cause}") from error
    finally:
        current_meter.reset(outer)
