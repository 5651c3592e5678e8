"""Which store to use."""

from pathlib import Path

import click

store_option = click.option(
    "--store",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    metavar="DIR",
    help="The folder that keeps read documents. By default, in your cache folder.",
)

store_limit_option = click.option(
    "--store-limit",
    default="20GB",
    show_default=True,
    metavar="SIZE",
    help="The store's cap. Past it, the least recently used prefix files go.",
)
