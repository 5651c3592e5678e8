"""The variables of the model's chat template."""

from typing import Any

import click

from kvfork._batch.fields import given
from kvfork._batch.strict_json import JsonError, from_json
from kvfork.cli.options.bundle import bundle


def _object(_context: click.Context, _parameter: click.Parameter, typed: str | None) -> Any:
    try:
        value = None if typed is None else from_json(typed)
    except JsonError:
        value = typed
    if typed is not None and not isinstance(value, dict):
        raise click.BadParameter("""give a JSON object in quotes, as in '{"name": "value"}'""")
    return value


template_options = bundle(
    "template",
    given,
    click.option(
        "--template-args", metavar="JSON", callback=_object, help="Variables for the chat template."
    ),
    click.option(
        "--thinking/--no-thinking",
        default=None,
        help="Whether a model that can think does so before it answers.",
    ),
)
