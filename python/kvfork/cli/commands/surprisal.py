"""`kvfork surprisal`: how unexpected each word of a file is."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import kvfork
from kvfork._batch import jobs
from kvfork._batch.keyed_fields import KeyedFields
from kvfork.cli import failures
from kvfork.cli.batch import Prepared, run_table
from kvfork.cli.contexts import schema_with_context, separator_option, with_separators
from kvfork.cli.file_roles import OutputPath
from kvfork.cli.options.batch import BatchOptions, batch_options
from kvfork.cli.options.bundle import bundle
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.text import TextCommand, bos_flags, chosen_bos, window_options
from kvfork.cli.surprisal_page import check_page, open_page


@click.command(cls=TextCommand)
@batch_options(schema_with_context())
@click.option(
    "--html",
    type=OutputPath(),
    metavar="OUT",
    help="Also write a page that shades each word.",
)
@separator_option
@bundle("bos", chosen_bos, *bos_flags("every text", default=True))
@window_options
@model_options()
def surprisal(
    *,
    rows: BatchOptions,
    html: Path | None,
    context_separator: str | None,
    bos: bool | str,
    windows: dict[str, Any],
    loader: ModelOptions,
) -> None:
    """Give the surprisal of each word in a file, in bits.

    FILE has a text on each line, or is JSON Lines or a CSV table; - is standard input. With
    --input-format whole, it is all one text.
    """
    settings = {"bos": bos, **windows}
    if html is not None:
        check_page(html, rows)

    def prepare(model: kvfork.Model) -> Prepared:
        with failures.blaming_flags(settings):
            model.surprisal("a", **settings)
        job = partial(jobs.surprisal, model, **settings)
        return Prepared(job, [["surprisal", settings]], KeyedFields(model, bos).of_words)

    with rows.open_table() as table:
        page = None if html is None else partial(open_page, html, table.name)
        joined = with_separators(table, context_separator, json_as_given=False)
        results = jobs.kinds_of(jobs.NO_SURPRISAL, kvfork.WordSurprisal)
        run_table(joined, rows, loader, prepare, results, view=page)
