"""`kvfork store`: the prefixes that are kept between runs."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

import kvfork
from kvfork.cli import failures, terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.options.store import store_option

_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Write a line of JSON for each file."
)


@click.group("store")
def store_commands() -> None:
    """List, remove or verify the documents kept on disk."""


@store_commands.command("list")
@store_option
@_json_option
def list_entries(*, store: Path | None, as_json: bool) -> None:
    """List the files, the most recently used first."""
    kept = kvfork.Store(store)
    entries = kept.list()
    if as_json:
        _show_json(entries)
    elif entries:
        _show_table(entries)
    terminal.note(f"{_amount(entries)} in {kept.folder}")


@store_commands.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Remove every file.")
@click.option("--damaged", is_flag=True, help="Remove the files that fail verification.")
@store_option
def remove(*, names: tuple[str, ...], everything: bool, damaged: bool, store: Path | None) -> None:
    """Delete files that the store wrote.

    NAME is a file's name, the start of it, or its path.
    """
    if bool(names) + everything + damaged != 1:
        raise WrongCallError(
            "say what to remove: names from `kvfork store list`, --all or --damaged"
        )
    kept = kvfork.Store(store)
    if damaged:
        chosen = [entry for entry in kept.verify() if entry.problem]
    else:
        chosen = kept.list()
        if names:  # All are looked up first, so that a slip in one deletes none.
            chosen = [_find(name, chosen, kept.folder) for name in names]
    removed = [entry for entry in chosen if kept.remove(entry)]
    terminal.note(f"removed {_amount(removed)} from {kept.folder}")


@store_commands.command()
@store_option
@_json_option
def verify(*, store: Path | None, as_json: bool) -> None:
    """Check every byte of every file."""
    kept = kvfork.Store(store)
    entries = kept.verify()
    if as_json:
        _show_json(entries)
    else:
        for entry in entries:
            terminal.show(f"{entry.name}: {entry.problem or 'ok'}")
    if failed := sum(bool(entry.problem) for entry in entries):
        terminal.report(
            f"{failed:,} of {terminal.counted(len(entries), 'file')} cannot be used. Such a file "
            "is rebuilt when it is next needed; `kvfork store remove --damaged` deletes it now"
        )
        raise click.exceptions.Exit(failures.FAILED)
    terminal.note(f"checked {_amount(entries)} in {kept.folder}")


def _find(name: str, entries: Sequence[kvfork.StoredPrefix], folder: Path) -> kvfork.StoredPrefix:
    path = Path(name).resolve()
    found = [
        entry
        for entry in entries
        if (name and entry.name.startswith(name)) or entry.path.resolve() == path
    ]
    if not found:
        raise CommandError(f"the store {folder} has no {name!r}; `kvfork store list` has the names")
    if len(found) > 1:
        raise WrongCallError(f"{len(found)} names start with {name!r}: give more of the name")
    return found[0]


def _amount(entries: Sequence[kvfork.StoredPrefix]) -> str:
    size = terminal.byte_size(sum(entry.nbytes for entry in entries))
    return f"{terminal.counted(len(entries), 'file')} ({size})"


def _show_json(entries: Sequence[kvfork.StoredPrefix]) -> None:
    for entry in entries:
        spelled = {"path": str(entry.path), "last_used": entry.last_used.isoformat("T", "seconds")}
        terminal.show_json(asdict(entry) | spelled)


def _show_table(entries: Sequence[kvfork.StoredPrefix]) -> None:
    lines = [("NAME", "TOKENS", "SIZE", "LAST USED", "MODEL", "TEXT")]
    lines += [
        (
            entry.name,
            f"{entry.tokens:,}",
            terminal.byte_size(entry.nbytes),
            f"{entry.last_used:%Y-%m-%d %H:%M}",
            entry.model,
            "(cannot be read)" if entry.problem else entry.preview,
        )
        for entry in entries
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, tokens, size, used, model, text in lines:
        cells = (name.ljust(widths[0]), tokens.rjust(widths[1]), size.rjust(widths[2]))
        terminal.show("  ".join((*cells, used.ljust(widths[3]), model.ljust(widths[4]), text)))
