"""How to read a file of rows, and where to write the results."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from kvfork._batch.runner import MAX_BATCH_SIZE
from kvfork.cli.failures import WrongCallError
from kvfork.cli.file_roles import InputPath, OutputPath
from kvfork.cli.options.bundle import Decorator, bundle, count_option
from kvfork.cli.options.encoding import encoding_option
from kvfork.cli.tables.reader import FORMATS, open_table
from kvfork.cli.tables.rows import ReadOptions, Schema, Table, folded
from kvfork.cli.tables.writer import Destination


@dataclass(frozen=True)
class RayOptions:
    address: str | None
    workers: int | None


@dataclass(frozen=True)
class BatchOptions:
    file: str
    schema: Schema
    reading: ReadOptions
    destination: Destination
    batch_size: int
    ray: RayOptions | None

    def open_table(self) -> AbstractContextManager[Table]:
        self.destination.check()
        return open_table(self.file, self.schema, self.reading)


def _separator(
    _context: click.Context, _parameter: click.Parameter, typed: str | None
) -> str | None:
    if typed in ("tab", "\\t"):
        return "\t"
    if typed is not None and (len(typed) != 1 or typed in '"\r\n'):
        raise click.BadParameter("give one character, such as ; or the word tab")
    return typed


def _destination(output: Path | None, overwrite: bool, resume: bool) -> Destination:
    return Destination(None if output == Path("-") else output, overwrite, resume)


_OUTPUT_FLAGS = (
    click.option(
        "-o",
        "--output",
        type=OutputPath(),
        help="A .jsonl, .csv, .tsv or .parquet file. By default, JSON Lines go to stdout.",
    ),
    click.option(
        "--resume", is_flag=True, help="Go on with the output file, and retry its failed rows."
    ),
    click.option("--overwrite", is_flag=True, help="Replace the output file."),
)

output_options = bundle("destination", _destination, *_OUTPUT_FLAGS)


def batch_size_option(what: str, default: int) -> Decorator:
    return click.option(
        "--batch-size",
        type=click.IntRange(1, MAX_BATCH_SIZE),
        default=default,
        show_default=True,
        metavar="N",
        help=f"How many {what} run at once. It never changes a result.",
    )


def batch_options(schema: Schema) -> Decorator:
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
        text_column: tuple[str, ...],
        **reading: Any,
    ) -> BatchOptions:
        texts = tuple({folded(name): name for name in text_column}.values())
        named = {schema.text: texts[0]} if texts else {}
        for field in schema.column_fields:
            for column in reading.pop(f"{field}_column"):
                if named.setdefault(field, column) != column:
                    raise WrongCallError(f"give --{field}-column once: it serves every text column")
        on_ray = ray or ray_address is not None or ray_workers is not None
        return BatchOptions(
            file,
            schema,
            ReadOptions(columns=named, text_columns=texts, **reading),
            _destination(output, overwrite, resume),
            batch_size,
            RayOptions(ray_address, ray_workers) if on_ray else None,
        )

    return bundle(
        "rows",
        build,
        click.argument("file", type=InputPath()),
        *_OUTPUT_FLAGS,
        click.option(
            "--text-column",
            metavar="NAME",
            multiple=True,
            help="The text's column. May be repeated.",
        ),
        *(
            click.option(
                f"--{field}-column", metavar="NAME", multiple=True, help=f"The {field}'s column."
            )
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
            type=click.Choice(FORMATS),
            help="By default, told from the file's name or its start.",
        ),
        click.option("--sheet", metavar="NAME", help="The workbook's sheet that has the rows."),
        click.option(
            "--separator", metavar="CHAR", callback=_separator, help="What parts a table's cells."
        ),
        click.option(
            "--quotes/--no-quotes", default=None, help="Whether quotes enclose cells, or are text."
        ),
        count_option(
            "--header-line", least=0, help="The line that names a table's columns; 0 for none."
        ),
        encoding_option,
        batch_size_option("rows", 64),
        click.option(
            "--ray", is_flag=True, help="Run the rows on Ray workers, --threads cores each."
        ),
        click.option(
            "--ray-address",
            metavar="ADDRESS",
            help="A cluster to join. By default, a local one starts.",
        ),
        count_option(
            "--ray-workers",
            help="By default, one for each machine or GPU, or as many as --threads has room for.",
        ),
    )
