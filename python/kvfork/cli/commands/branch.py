"""`kvfork branch`: tries other tokens at each position of each row of a file."""

from functools import partial
from typing import Any

import click

import kvfork
from kvfork._batch import jobs
from kvfork._batch.fields import given
from kvfork._batch.keyed_fields import KeyedFields
from kvfork.cli import failures, terminal
from kvfork.cli.batch import Prepared, run_table
from kvfork.cli.file_roles import InputPath
from kvfork.cli.limits import MAX_WORDS
from kvfork.cli.options.batch import BatchOptions, batch_options
from kvfork.cli.options.bundle import count_option
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.prefix import PrefixOptions, prefix_identity, prefix_options
from kvfork.cli.options.text import TextCommand, token_options
from kvfork.cli.tables.lists import read_list
from kvfork.cli.tables.rows import Schema

_SCHEMA = Schema(
    text_names=("text", "prompt"),
    fields=frozenset({"candidates", "allow", "next_top", "bos", "special_tokens"}),
)


@click.command(cls=TextCommand)
@batch_options(_SCHEMA)
@count_option("--candidates", help="Try this many likeliest tokens at each position.")
@click.option(
    "--allow-words",
    type=InputPath(exists=True, dir_okay=False),
    help="Try only these words: one on each line, in a table's column 'word', or in JSON.",
)
@count_option("--next-top", help="Report this many likeliest tokens after each candidate.")
@prefix_options
@token_options()
@model_options()
def branch(
    *,
    rows: BatchOptions,
    candidates: int | None,
    allow_words: str | None,
    next_top: int | None,
    before: PrefixOptions,
    tokens: dict[str, Any],
    loader: ModelOptions,
) -> None:
    """Try other tokens at each position of each text in a file.

    FILE has a text on each line, or is JSON Lines or a table; - is standard input. A JSON row
    may list options by position, as in {"text": "The cat", "candidates": {"0": [" dog", " owl"]}}.
    """
    source = before.read(rows)
    words = None if allow_words is None else _read_words(allow_words, rows.reading.encoding)

    def prepare(model: kvfork.Model) -> Prepared:
        prefix, row_tokens = before.load(model, source, tokens)
        allow = None if words is None else _word_ids(model, words)
        settings = row_tokens | given(candidates=candidates, allow=allow, next_top=next_top)
        with failures.blaming_flags(settings):
            jobs.branch(model, [0], **{"candidates": 1, **settings})
        job = partial(jobs.branch, model, prefix=prefix, **settings)
        keyed = KeyedFields(model, settings.get("bos"))
        return Prepared(job, [["branch", prefix_identity(prefix), settings]], keyed.of_prompt)

    with rows.open_table() as table:
        if candidates is None and table.format != "json":
            raise failures.WrongCallError(
                "there is nothing to try: give --candidates, or JSON rows that have the field "
                "candidates"
            )
        run_table(table, rows, loader, prepare, jobs.BRANCHES_KINDS)


def _read_words(path: str, encoding: str | None) -> list[str]:
    entries = read_list(path, "word", MAX_WORDS, encoding)
    words = " ".join(entries).split(maxsplit=MAX_WORDS)
    if len(words) > MAX_WORDS:
        raise failures.CommandError(
            f"{path} has more than {MAX_WORDS:,} words: give a part of them"
        )
    if len(words) > len(entries):
        several = next(entry for entry in entries if len(entry.split(maxsplit=1)) > 1)
        terminal.warn(f"{path} has lines of several words, as {several[:60]!r}; each is allowed")
    return words


def _word_ids(model: kvfork.Model, words: list[str]) -> list[int]:
    """The token of each word that has one to itself in the middle of a sentence."""
    lead = len(model.tokenize("a"))
    spelled = {word: model.tokenize(f"a {word}")[lead:] for word in words}
    longer = [word for word, ids in spelled.items() if len(ids) != 1]
    if len(longer) == len(spelled):
        raise failures.CommandError(
            "no word of --allow-words is a single token: list them as the candidates of JSON rows"
        )
    if longer:
        terminal.warn(
            f"--allow-words: {len(longer):,} of {len(spelled):,} words, such as {longer[0]!r}, "
            "take several tokens and are left out"
        )
    return sorted({ids[0] for ids in spelled.values() if len(ids) == 1})
