"""`kvfork score`: how likely each row of a file is."""

from functools import partial
from typing import Any

import click

import kvfork
from kvfork._batch import jobs
from kvfork._batch.fields import given
from kvfork._batch.keyed_fields import KeyedFields
from kvfork.cli import failures, single_words, terminal
from kvfork.cli.batch import Prepared, run_table
from kvfork.cli.contexts import schema_with_context, separator_option, with_separators
from kvfork.cli.options.batch import BatchOptions, batch_options
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.prefix import PrefixOptions, prefix_identity, prefix_options
from kvfork.cli.options.scoring import layer_option, per_option
from kvfork.cli.options.text import TextCommand, token_options, truncate_option, window_options


@click.command(cls=TextCommand)
@batch_options(schema_with_context("top_logprobs", "truncate", "special_tokens"))
@per_option("text")
@separator_option
@prefix_options
@click.option("--top-logprobs", type=int, metavar="N", help="Report this many likeliest tokens.")
@click.option("--ranks", is_flag=True, help="Report each token's rank, from 1.")
@click.option("--eos", is_flag=True, help="Score an end token after each text too.")
@layer_option
@window_options
@truncate_option
@token_options("only a string with nothing before it")
@model_options()
def score(
    *,
    rows: BatchOptions,
    per: str,
    context_separator: str | None,
    before: PrefixOptions,
    top_logprobs: int | None,
    ranks: bool,
    eos: bool,
    layer: int | None,
    windows: dict[str, Any],
    truncate: str | None,
    tokens: dict[str, Any],
    loader: ModelOptions,
) -> None:
    """Give the log-probability of each text in a file.

    FILE has a text on each line, or is JSON Lines or a table; - is standard input. A row's
    context comes first and is not scored, as in {"context": "We drank some", "text": " tea"}.
    """
    flags = windows | given(top_logprobs=top_logprobs, truncate=truncate)
    flags |= given(ranks=ranks or None, eos=eos or None, layer=layer)
    job, name = (jobs.score, "score") if per == "text" else (jobs.token_scores, "score per token")
    source = before.read(rows)

    def prepare(model: kvfork.Model) -> Prepared:
        with failures.blaming_flags(flags | tokens):
            model.score([0, 0], **flags, **tokens)
        prefix, row_tokens = before.load(model, source, tokens)
        settings = flags | row_tokens
        keyed = KeyedFields(model, settings.get("bos"))
        spellings = [settings]
        if settings.get("bos") is False and not keyed.adds_bos:
            # Without the flag, only the rows that a start token changes have it in their keys.
            spellings.append({key: value for key, value in settings.items() if key != "bos"})
        return Prepared(
            partial(job, model, prefix=prefix, **settings),
            [[name, prefix_identity(prefix), each] for each in spellings],
            keyed.of_scored if prefix is None else keyed.of_prompt,
        )

    with rows.open_table() as table:
        if source is None and before.learned_prefix is None:
            doubt = f"{single_words.describe(table)}; for a corpus, use surprisal --word-column"
            table = single_words.watched(table, rows, partial(terminal.warn, doubt))
        joined = with_separators(table, context_separator, json_as_given=True)
        run_table(joined, rows, loader, prepare, _results(per, flags, table.format))


def _results(per: str, flags: dict[str, Any], form: str) -> jobs.Record:
    if per == "text":
        return jobs.kinds_of([*jobs.NO_SCORE, *flags.keys() & {"ranks"}], kvfork.Score)
    results = dict(jobs.TOKEN_SCORE_KINDS)
    if "ranks" in flags:
        results["rank"] = int
    if "top_logprobs" in flags or form == "json":
        results["top_logprobs"] = list[tuple[int, float]]
    return results
