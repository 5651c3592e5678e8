"""What goes between a row's context and its text."""

from dataclasses import replace

import click

from kvfork._text.words import letters_meet, separator_between
from kvfork.cli import terminal
from kvfork.cli.tables import Row, Table

SEPARATOR = "context_separator"

separator_option = click.option(
    "--context-separator",
    metavar="TEXT",
    callback=lambda _, __, typed: typed and typed.replace("\\n", "\n").replace("\\t", "\t"),
    help="What goes between a context and its text. By default, a space between cells.",
)


def with_separators(table: Table, chosen: str | None, *, json_as_given: bool) -> Table:
    """Settles it in the rows' fields, where --resume and the page see it too.

    Nobody types a space at the edge of a cell, while JSON shows its strings exactly.
    """
    as_given = json_as_given and table.format == "json"
    warned = False

    def separator_of(row: Row) -> str | None:
        nonlocal warned
        context, text = row.fields.get("context"), row.fields.get("text")
        if SEPARATOR in row.fields:
            return None
        if chosen is not None or not (isinstance(context, str) and isinstance(text, str)):
            return chosen
        if not as_given:
            return separator_between(context, text) or None
        if not warned and letters_meet(context, text):
            warned = True
            terminal.warn(
                f"{table.name}, line {row.line}: the context and the text are joined into one "
                "word; start the text with a space, or say what parts them with --context-separator"
            )
        return None

    def joined(row: Row) -> Row:
        if (separator := separator_of(row)) is None:
            return row
        return replace(row, fields={**row.fields, SEPARATOR: separator})

    return replace(table, rows_and_skipped=map(joined, table.rows_and_skipped))
