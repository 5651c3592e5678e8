"""Which store to use."""

from dataclasses import dataclass
from pathlib import Path

import click
from click.core import ParameterSource

import kvfork
from kvfork.cli import terminal
from kvfork.cli.failures import WrongCallError
from kvfork.cli.options.bundle import Decorator, bundle


def _store_option(usually: str) -> Decorator:
    return click.option(
        "--store",
        type=click.Path(file_okay=False, readable=False, path_type=Path),
        metavar="DIR",
        help=f"The folder that keeps read documents. By default, {usually}.",
    )


store_option = _store_option("in your cache folder")

store_limit_option = click.option(
    "--store-limit",
    default="20GB",
    show_default=True,
    metavar="SIZE",
    help="The store's cap. Past it, the least recently used prefix files go.",
)


@dataclass(frozen=True)
class StoreOptions:
    store: kvfork.Store | None
    limit: str


def store_options(*, by_default: bool) -> Decorator:
    def build(*, store: Path | None, store_limit: str, no_store: bool) -> StoreOptions:
        if no_store and store is not None:
            raise WrongCallError("give --store or --no-store, not both")
        if store is not None or (by_default and not no_store):
            return StoreOptions(kvfork.Store(store), store_limit)
        source = click.get_current_context().get_parameter_source("store_limit")
        if source is ParameterSource.COMMANDLINE and not no_store:
            terminal.warn("--store-limit has no effect without --store")
        return StoreOptions(None, store_limit)

    return bundle(
        "kept",
        build,
        store_option if by_default else _store_option("nothing is kept"),
        store_limit_option,
        click.option("--no-store", is_flag=True, help="Neither read nor write the store."),
    )
