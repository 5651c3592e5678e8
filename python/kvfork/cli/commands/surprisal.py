"""`kvfork surprisal`: how unexpected each word of a file is."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

import kvfork
from kvfork._batch import jobs
from kvfork._batch.fields import given
from kvfork._batch.keyed_fields import KeyedFields
from kvfork.cli import failures, single_words, terminal
from kvfork.cli.batch import Prepared, run_table
from kvfork.cli.contexts import schema_with_context, separator_option, with_separators
from kvfork.cli.failures import WrongCallError
from kvfork.cli.file_roles import OutputPath
from kvfork.cli.options.batch import BatchOptions, batch_options
from kvfork.cli.options.bundle import bundle
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.scoring import layer_option, per_option
from kvfork.cli.options.text import TextCommand, bos_flags, chosen_bos, window_options
from kvfork.cli.surprisal_page import check_page, open_page
from kvfork.cli.tables.rows import Table


@click.command(cls=TextCommand)
@batch_options(schema_with_context())
@click.option("--word-column", metavar="NAME", help="For a corpus with a word in each row.")
@click.option(
    "--group-by",
    metavar="NAME",
    multiple=True,
    help="The column that tells that corpus's texts apart. May be repeated.",
)
@click.option(
    "--single-words", "meant_alone", is_flag=True, help="Rows of one word are meant to stand alone."
)
@per_option("word")
@click.option(
    "--html",
    type=OutputPath(),
    metavar="OUT",
    help="Also write a page that shades each word.",
)
@separator_option
@bundle("bos", chosen_bos, *bos_flags("every text", default=True))
@layer_option
@window_options
@model_options()
def surprisal(
    *,
    rows: BatchOptions,
    word_column: str | None,
    group_by: tuple[str, ...],
    meant_alone: bool,
    per: str,
    html: Path | None,
    context_separator: str | None,
    bos: bool | str,
    layer: int | None,
    windows: dict[str, Any],
    loader: ModelOptions,
) -> None:
    """Give the surprisal of each word in a file, in bits.

    FILE has a text on each line, or is JSON Lines or a table; - is standard input. With
    --input-format whole, it is all one text. For a corpus with a word in each row, give
    --word-column word --group-by item.
    """
    settings = {"bos": bos, **windows, **given(layer=layer)}
    if per == "token" and (html is not None or word_column is not None):
        raise WrongCallError("--html and --word-column are for words: drop them, or --per token")
    if html is not None:
        check_page(html, rows)
    job: jobs.Job = jobs.surprisal
    name, results = "surprisal", jobs.WORD_KINDS
    if word_column is not None:
        rows = _with_words(rows, word_column, group_by, meant_alone)
        job, results = jobs.given_words, jobs.GIVEN_WORD_KINDS
    elif group_by:
        raise WrongCallError("--group-by needs --word-column, the column that has the words")
    elif per == "token":
        job, name, results = (
            jobs.token_surprisals,
            "surprisal per token",
            jobs.TOKEN_SURPRISAL_KINDS,
        )

    def prepare(model: kvfork.Model) -> Prepared:
        with failures.blaming_flags(settings):
            model.surprisal("a", **settings)
        keyed = KeyedFields(model, bos).of_words
        return Prepared(partial(job, model, **settings), [[name, settings]], keyed)

    with rows.open_table() as table:
        if word_column is None and not meant_alone:
            table = single_words.watched(table, rows, partial(_refuse_corpus, table))
        elif word_column is not None and not group_by:
            terminal.note(f"{table.name} is all one text; --group-by parts it into several")
        page = None if html is None else partial(open_page, html, table.name)
        joined = with_separators(table, context_separator, json_as_given=False)
        run_table(joined, rows, loader, prepare, results, view=page)


def _with_words(
    rows: BatchOptions, column: str, group_by: tuple[str, ...], meant_alone: bool
) -> BatchOptions:
    if rows.reading.text_columns or meant_alone or rows.reading.format in ("lines", "whole"):
        raise WrongCallError(
            "--word-column joins a table's rows into texts, so it cannot go with --text-column, "
            "--single-words, or an --input-format of lines or whole"
        )
    return replace(rows, reading=replace(rows.reading, word_column=column, group_by=group_by))


def _refuse_corpus(table: Table) -> NoReturn:
    raise WrongCallError(
        f"{single_words.describe(table)}. For a corpus, name its columns, as in --word-column word "
        "--group-by item. If each word is meant to stand alone, give --single-words"
    )
