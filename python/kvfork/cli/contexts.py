"""What goes between a row's context and its text."""

from dataclasses import replace

import click

from kvfork._batch.fields import SEPARATOR, joins_two_words, with_separator
from kvfork.cli import terminal
from kvfork.cli.tables.rows import Row, Schema, Table

separator_option = click.option(
    "--context-separator",
    metavar="TEXT",
    callback=lambda _, __, typed: typed and typed.replace("\\n", "\n").replace("\\t", "\t"),
    help="What goes between a context and its text. By default, a space between cells.",
)


def schema_with_context(*settings: str) -> Schema:
    fields = frozenset({"context", SEPARATOR, "bos", "window", "stride", *settings})
    return Schema(("text", "prompt"), fields, column_fields=("context",))


def with_separators(table: Table, chosen: str | None, *, json_as_given: bool) -> Table:
    """Settles it in the rows' fields, where --resume and the page see it too.

    Nobody types a space at the edge of a cell, while JSON shows its strings exactly.
    """
    as_given = json_as_given and table.format == "json" and chosen is None
    warned = False

    def joined(row: Row) -> Row:
        nonlocal warned
        if not as_given:
            return replace(row, fields=with_separator(row.fields, chosen))
        if not warned and joins_two_words(row.fields):
            warned = True
            terminal.warn(
                f"{table.name}, line {row.line}: the context and the text are joined into one "
                "word; start the text with a space, or say what parts them with --context-separator"
            )
        return row

    return replace(table, rows=map(joined, table.rows))
