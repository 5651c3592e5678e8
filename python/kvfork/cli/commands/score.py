"""`kvfork score`: how likely each row of a file is."""

from collections.abc import Mapping
from dataclasses import fields as attributes
from dataclasses import replace
from typing import Any

import click

import kvfork
from kvfork._batch.fields import given, take_text
from kvfork._batch.keyed_fields import KeyedFields
from kvfork.cli import failures, tables
from kvfork.cli.batch import Batch
from kvfork.cli.contexts import SEPARATOR, separator_option, with_separators
from kvfork.cli.jobs import Job
from kvfork.cli.options.batch import BatchOptions, batch_options
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.prefix import PrefixOptions, prefix_identity, prefix_options
from kvfork.cli.options.text import TextCommand, token_options, truncate_option, window_options

_SCHEMA = tables.Schema(
    text_names=("text", "prompt"),
    fields=frozenset(
        {
            "context",
            SEPARATOR,
            "top_logprobs",
            "window",
            "stride",
            "truncate",
            "bos",
            "special_tokens",
        }
    ),
    column_fields=("context",),
)
_FAILURE = {each.name: None for each in attributes(kvfork.Score) if each.name != tables.ERROR}


@click.command(cls=TextCommand)
@batch_options(_SCHEMA)
@separator_option
@prefix_options
@click.option("--top-logprobs", type=int, metavar="N", help="Report this many likeliest tokens.")
@window_options
@truncate_option
@token_options("only a string with nothing before it")
@model_options()
def score(
    *,
    rows: BatchOptions,
    context_separator: str | None,
    before: PrefixOptions,
    top_logprobs: int | None,
    windows: dict[str, Any],
    truncate: str | None,
    tokens: dict[str, Any],
    loader: ModelOptions,
) -> None:
    """Give the log-probability of each text in a file.

    FILE has a text on each line, or is JSON Lines or a CSV table; - is standard input. A row's
    context comes first and is not scored, as in {"context": "We drank some", "text": " tea"}.
    """
    flags = windows | given(top_logprobs=top_logprobs, truncate=truncate)
    source = before.read(rows)

    def prepare(model: kvfork.Model) -> Job:
        with failures.blaming_flags(flags | tokens):
            model.score([0, 0], **flags, **tokens)
        prefix, row_tokens = before.load(model, source, tokens)
        settings = flags | row_tokens

        def work(fields: Mapping[str, Any]) -> list[tables.Record]:
            own = {**settings, **fields}
            text = take_text(own)
            if own.get("context"):
                own.setdefault(SEPARATOR, "")  # Any warning has been given, once.
            result = model.score(text, prefix=prefix, progress=False, **own)
            return [{name: getattr(result, name) for name in _FAILURE}]

        keyed = KeyedFields(model, settings.get("bos"))
        identity = ["score", prefix_identity(prefix), settings]
        job = Job(work, identity, keyed.of_scored if prefix is None else keyed.of_prompt)
        if settings.get("bos") is False and not keyed.adds_bos:
            # Without the flag, only the rows that a start token changes have it in their keys.
            unflagged = {name: value for name, value in settings.items() if name != "bos"}
            return replace(job, synonyms=[[*identity[:2], unflagged]])
        return job

    with rows.open_table() as table:
        joined = with_separators(table, context_separator, json_as_given=True)
        Batch(rows, joined, _FAILURE).run(loader, prepare)
