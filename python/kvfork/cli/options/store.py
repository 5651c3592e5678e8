"""Which store to use."""

from pathlib import Path

import click

store_option = click.option(
    "--store",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    metavar="DIR",
    help="The folder that keeps read documents. By default, in your cache folder.",
)
