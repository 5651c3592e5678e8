"""The settings of generation and of the chat template. Any left out keep their defaults."""

from typing import Any

import click

import kvfork
from kvfork._batch.fields import given
from kvfork._batch.strict_json import JsonError, from_json
from kvfork.cli.failures import WrongCallError, blaming_flags
from kvfork.cli.file_roles import InputPath
from kvfork.cli.options.bundle import Decorator, bundle
from kvfork.cli.options.encoding import chosen_encoding
from kvfork.cli.text_files import read_text

MAX_NEW_TOKENS = 256  # The library's default.


def check_settings(model: kvfork.Model, settings: dict[str, Any]) -> None:
    """Refuses a bad flag once, before any work, where it would otherwise fail every row."""
    with blaming_flags([*settings, "num_beams"]):  # Advice may name it, though it is not given.
        # A setting that all rows share is checked first. The empty row then costs nothing.
        model.generate([[]], errors="return", **settings)


def _given(**settings: Any) -> dict[str, Any]:
    settings["stop"] = list(settings["stop"]) or None
    settings["ignore_eos"] = settings["ignore_eos"] or None
    if (path := settings["json_schema"]) is not None:
        settings["json_schema"] = read_schema("--json-schema", path)
    return given(**settings)


def read_schema(flag: str, path: str) -> dict[str, Any]:
    text = read_text(path, chosen_encoding(), utf8_first=True)
    return _json_object(f"{flag} {path}", text, '{"type": "object"}')


def _template(**template: Any) -> dict[str, Any]:
    if (text := template["template_args"]) is not None:
        template["template_args"] = _json_object("--template-args", text, """'{"name": "value"}'""")
    return given(**template)


def _json_object(flag: str, text: str, example: str) -> dict[str, Any]:
    try:
        value = from_json(text)
    except JsonError as error:
        raise WrongCallError(f"{flag}: {error}; give a JSON object, as {example}") from None
    if not isinstance(value, dict):
        raise WrongCallError(f"{flag}: give a JSON object, as {example}")
    return value


def check_template(model: kvfork.Model, name: str, template: dict[str, Any]) -> None:
    if "template_args" in template and not model.has_chat_template:
        raise WrongCallError(f"{name} has no chat template: drop --template-args")


def _count(flag: str, meaning: str) -> Decorator:
    return click.option(flag, type=int, metavar="N", help=meaning)


def _number(flag: str, meaning: str) -> Decorator:
    return click.option(flag, type=float, metavar="X", help=meaning)


generation_options = bundle(
    "settings",
    _given,
    _count("--max-new-tokens", f"The most tokens to generate.  [default: {MAX_NEW_TOKENS}]"),
    _count("--min-new-tokens", "Hold back the end token for this many."),
    _number("--temperature", "Sample. Without it, the likeliest token is taken."),
    _count("--top-k", "Sample among this many likeliest tokens."),
    _number("--top-p", "Sample among the likeliest tokens with this much probability."),
    _number("--min-p", "Sample among tokens with this share of the best's probability."),
    _count("--seed", "Make sampling repeatable."),
    _number("--repetition-penalty", "Above 1, against tokens of the prompt and the output."),
    _number("--presence-penalty", "Above 0, against tokens that are in the output."),
    _number("--frequency-penalty", "The same, for each time that they are in it."),
    click.option("--stop", metavar="TEXT", multiple=True, help="End here. May be repeated."),
    click.option("--ignore-eos", is_flag=True, help="Go on after an end token."),
    click.option(
        "--json-schema",
        type=InputPath(exists=True, dir_okay=False),
        help="Write only JSON that is valid under this schema.",
    ),
    click.option("--regex", metavar="PATTERN", help="Write only text that matches this in full."),
    _count("--top-logprobs", "Report this many likeliest tokens at each step."),
)

instructions_option = click.option(
    "--instructions", metavar="TEXT", help="How to answer, as in 'Be brief.'"
)

template_options = bundle(
    "template",
    _template,
    click.option("--template-args", metavar="JSON", help="Variables for the chat template."),
    click.option(
        "--thinking/--no-thinking",
        default=None,
        help="Whether a model that can think does so before it answers.",
    ),
)
