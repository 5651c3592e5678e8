"""`kvfork store`: the prefix files and the server's documents that are kept between runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias

import click

import kvfork
from kvfork._document.catalogue.catalogue import Catalogue
from kvfork._document.catalogue.database import CatalogueError
from kvfork._document.catalogue.entries import (
    NO_OWNER,
    OWNER_NAME,
    OWNER_NAME_RULE,
    Entry,
    show_owner,
)
from kvfork.cli import failures, terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.options.store import store_option

Item: TypeAlias = kvfork.StoredPrefix | Entry

_UNREADABLE = "(cannot be read)"

_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Write a line of JSON for each."
)


@click.group("store")
def store_commands() -> None:
    """List, remove or verify the documents kept on disk."""


@store_commands.command("list")
@store_option
@_json_option
def list_entries(*, store: Path | None, as_json: bool) -> None:
    """List the prefix files, the most recently used first, and the server's documents."""
    kept = kvfork.Store(store)
    files = kept.list()
    _show_files(files, as_json=as_json)
    catalogue = Catalogue(kept.folder)
    documents = _documents(catalogue)
    _show_documents(documents, as_json=as_json, after_table=bool(files))
    for path in _damaged_records(catalogue):
        terminal.warn(f"{path} cannot be read; `kvfork store remove --damaged` deletes it")
    terminal.note(f"{_amount([*files, *documents])} in {kept.folder}")


@store_commands.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Remove every file and document.")
@click.option("--damaged", is_flag=True, help="Remove the files that fail verification.")
@click.option("--owner", metavar="OWNER", help="Whose document is meant, if several have its id.")
@store_option
def remove(
    *,
    names: tuple[str, ...],
    everything: bool,
    damaged: bool,
    owner: str | None,
    store: Path | None,
) -> None:
    """Delete prefix files, or documents with every copy of their text.

    NAME is a file's name or a document's id, the start of one, or a file's path.
    """
    if bool(names) + everything + damaged != 1:
        raise WrongCallError(
            "say what to remove: names from `kvfork store list`, --all or --damaged"
        )
    if owner is not None and not names:
        raise WrongCallError("--owner goes with the ids of documents, not with --all or --damaged")
    kept = kvfork.Store(store)
    catalogue = Catalogue(kept.folder)
    removed: list[Item]
    if everything:
        removed = [file for file in kept.list() if kept.remove(file)]
        with suppress(CatalogueError):  # A damaged one goes too.
            removed += _documents(catalogue)
        catalogue.erase()
    elif damaged:
        removed = [file for file in kept.verify() if file.problem and kept.remove(file)]
        for path in _damaged_records(catalogue):
            catalogue.remove_json_record(path)
            terminal.note(f"removed {path}")
    else:
        removed = _remove_named(kept, catalogue, names, owner)
    terminal.note(f"removed {_amount(removed)} from {kept.folder}")


@store_commands.command()
@store_option
@_json_option
def verify(*, store: Path | None, as_json: bool) -> None:
    """Check every byte of every file, and every document's text."""
    kept = kvfork.Store(store)
    files = kept.verify()
    if as_json:
        _show_files(files, as_json=True)
    else:
        for file in files:
            terminal.show(f"{file.name}: {file.problem or 'ok'}")
    catalogue = Catalogue(kept.folder)
    catalogue.verify()
    records = _damaged_records(catalogue)
    for path in records:
        terminal.warn(f"{path} cannot be read")
    if failed := sum(bool(file.problem) for file in files) + len(records):
        terminal.report(
            f"{failed:,} of {terminal.counted(len(files) + len(records), 'file')} cannot be used. "
            "A prefix file is rebuilt when it is next needed; `kvfork store remove --damaged` "
            "deletes them now"
        )
        raise click.exceptions.Exit(failures.FAILED)
    terminal.note(f"checked {_amount([*files, *_documents(catalogue)])} in {kept.folder}")


@store_commands.command()
@click.option("--from", "old", required=True, metavar="OWNER", help="As `list` shows it.")
@click.option("--to", "new", required=True, metavar="NAME", help="As in `serve --named-key`.")
@store_option
def assign(*, old: str, new: str, store: Path | None) -> None:
    """Give one owner's documents to another.

    The owner - is whoever uses a server that has no keys.
    """
    if new != show_owner(NO_OWNER) and not OWNER_NAME.fullmatch(new):
        raise WrongCallError(f"--to takes -, or {OWNER_NAME_RULE}")
    kept = kvfork.Store(store)
    catalogue = Catalogue(kept.folder)
    owners = {x.owner for x in _documents(catalogue)}
    if (giver := _owner(old, owners)) not in owners:
        raise CommandError(
            f"{old!r} owns nothing in the store {kept.folder}; `kvfork store list` has the owners"
        )
    catalogue.migrate()
    count = catalogue.reassign(giver, _owner(new, owners))
    terminal.note(f"gave {terminal.counted(count, 'document')} to {new}")


def _documents(catalogue: Catalogue) -> list[Entry]:
    """With those that are still JSON records, as looking must change nothing."""
    every = [*catalogue.entries(), *filter(None, catalogue.json_records().values())]
    return list({(entry.owner, entry.id): entry for entry in every}.values())


def _damaged_records(catalogue: Catalogue) -> list[Path]:
    return [path for path, entry in catalogue.json_records().items() if entry is None]


def _owner(shown: str, owners: set[str]) -> str:
    return next((owner for owner in {*owners, NO_OWNER} if show_owner(owner) == shown), shown)


def _remove_named(
    kept: kvfork.Store, catalogue: Catalogue, names: Sequence[str], owner: str | None
) -> list[Item]:
    documents = [x for x in _documents(catalogue) if owner in (None, x.owner, show_owner(x.owner))]
    items: list[Item] = [*kept.list(), *documents]
    # All are looked up first, so that a slip in one deletes none.
    chosen = [_find(name, items, kept.folder) for name in names]
    if any(isinstance(item, Entry) for item in chosen):
        catalogue.migrate()
    return [
        item
        for item in chosen
        if (catalogue.remove(item.owner, item.id) if isinstance(item, Entry) else kept.remove(item))
    ]


def _find(name: str, items: Sequence[Item], folder: Path) -> Item:
    path = Path(name).resolve()

    def is_meant(item: Item) -> bool:
        if isinstance(item, Entry):
            return name.startswith("doc-") and item.id.startswith(name)
        return bool(name and item.name.startswith(name)) or item.path.resolve() == path

    found = list(filter(is_meant, items))
    if not found:
        raise CommandError(f"the store {folder} has no {name!r}; `kvfork store list` has the names")
    if len(found) > 1:
        way_out = "give more of the name" + ", or --owner" * isinstance(found[0], Entry)
        raise WrongCallError(f"{len(found)} names start with {name!r}: {way_out}")
    return found[0]


def _amount(items: Sequence[Item]) -> str:
    def counted(kind: type[Item], noun: str) -> str:
        sizes = [item.nbytes for item in items if isinstance(item, kind)]
        return f"{terminal.counted(len(sizes), noun)} ({terminal.byte_size(sum(sizes))})"

    files, has_documents = counted(kvfork.StoredPrefix, "file"), Entry in map(type, items)
    return f"{files} and {counted(Entry, 'document')}" if has_documents else files


def _show_files(files: Sequence[kvfork.StoredPrefix], *, as_json: bool) -> None:
    if as_json:
        for file in files:
            used = file.last_used.isoformat("T", "seconds")
            spelled = {"path": str(file.path), "last_used": used, "kind": "prefix"}
            terminal.show_json(asdict(file) | spelled)
    elif files:
        rows = [
            (x.name, *_figures(x, x.last_used), x.model, _UNREADABLE if x.problem else x.preview)
            for x in files
        ]
        _show_table([("NAME", "TOKENS", "SIZE", "LAST USED", "MODEL", "TEXT"), *rows])


def _show_documents(documents: Sequence[Entry], *, as_json: bool, after_table: bool) -> None:
    def created(entry: Entry) -> datetime:
        return datetime.fromtimestamp(entry.created).astimezone()

    if as_json:
        for x in documents:
            shown: dict[str, Any] = {"id": x.id, "owner": show_owner(x.owner), "name": x.name}
            shown |= {"nbytes": x.nbytes, "created": created(x).isoformat(), "tokens": x.tokens}
            terminal.show_json(shown | {"preview": x.preview, "kind": "document"})
    elif documents:
        if after_table:
            terminal.show()
        rows = [
            (x.id, *_figures(x, created(x)), show_owner(x.owner), x.name or "", x.preview)
            for x in documents
        ]
        _show_table([("DOCUMENT", "TOKENS", "SIZE", "CREATED", "OWNER", "NAME", "TEXT"), *rows])


def _figures(item: Item, when: datetime) -> tuple[str, str, str]:
    return f"{item.tokens:,}", terminal.byte_size(item.nbytes), f"{when:%Y-%m-%d %H:%M}"


def _show_table(rows: Sequence[Sequence[str]]) -> None:
    """The second and third columns are figures."""
    # A name is a client's text, and a line break in it would forge a row.
    lines = [[terminal.printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for *cells, text in lines:
        padded = (
            x.rjust(widths[i]) if i in (1, 2) else x.ljust(widths[i]) for i, x in enumerate(cells)
        )
        terminal.show("  ".join((*padded, text)))
