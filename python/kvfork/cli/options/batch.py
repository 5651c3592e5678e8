"""How to read a file of rows, and where to write the results."""

import io
from pathlib import Path
from typing import Any

import click

from kvfork.cli import tables
from kvfork.cli.batch import BatchOptions
from kvfork.cli.options.bundle import Decorator, bundle
from kvfork.cli.options.ray import chosen_ray, ray_flags

MAX_BATCH_SIZE = 1024


def _encoding(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is no encoding; try utf-8, cp1251 or gbk") from None
    return name


def _separator(
    _context: click.Context, _parameter: click.Parameter, typed: str | None
) -> str | None:
    if typed in ("tab", "\\t"):
        return "\t"
    if typed is not None and (len(typed) != 1 or typed in '"\r\n'):
        raise click.BadParameter("give one character, such as ; or the word tab")
    return typed


encoding_option = click.option(
    "--encoding",
    metavar="NAME",
    callback=_encoding,
    help="For text that is not UTF-8, UTF-16 or Windows-1252.",
)


def batch_options(schema: tables.Schema) -> Decorator:
    def build(
        *,
        file: str,
        output: Path | None,
        overwrite: bool,
        resume: bool,
        batch_size: int,
        ray: bool,
        ray_address: str | None,
        ray_workers: int | None,
        text_column: str | None,
        **reading: Any,
    ) -> BatchOptions:
        columns = {field: reading.pop(f"{field}_column") for field in schema.column_fields}
        columns[schema.text] = text_column
        named = {field: column for field, column in columns.items() if column is not None}
        return BatchOptions(
            file,
            schema,
            tables.ReadOptions(columns=named, **reading),
            tables.Destination(output, overwrite, resume),
            batch_size,
            chosen_ray(ray, ray_address, ray_workers),
        )

    return bundle(
        "rows",
        build,
        click.argument("file"),
        click.option(
            "-o",
            "--output",
            type=click.Path(dir_okay=False, path_type=Path),
            help="A .jsonl or .csv file. By default, JSON Lines go to stdout.",
        ),
        click.option("--resume", is_flag=True, help="Go on where the output file ends."),
        click.option("--overwrite", is_flag=True, help="Replace the output file."),
        click.option("--text-column", metavar="NAME", help="The column that holds the text."),
        *(
            click.option(f"--{field}-column", metavar="NAME", help=f"The column of the {field}.")
            for field in schema.column_fields
        ),
        click.option(
            "--keep", metavar="NAME", multiple=True, help="Pass a field through. May be repeated."
        ),
        click.option(
            "--drop", metavar="NAME", multiple=True, help="Leave a column out. May be repeated."
        ),
        click.option(
            "--input-format",
            "format",
            type=click.Choice(tables.FORMATS),
            help="By default, told from the file's name or its start.",
        ),
        click.option(
            "--separator", metavar="CHAR", callback=_separator, help="Of a table's cells."
        ),
        click.option(
            "--header-line",
            type=click.IntRange(min=0),
            metavar="N",
            help="The line that names a table's columns; 0 for none.",
        ),
        encoding_option,
        click.option(
            "--batch-size",
            type=click.IntRange(1, MAX_BATCH_SIZE),
            default=64,
            show_default=True,
            metavar="N",
            help="How many rows run at once. It never changes a result.",
        ),
        *ray_flags,
    )
