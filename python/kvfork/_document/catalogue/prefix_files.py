"""The prefix files beside the catalogue. Each holds its text too, as tokens and as a string."""

from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from kvfork import _native
from kvfork._prefix.origin import Origin, stored_origin
from kvfork.errors import PrefixError

Texts: TypeAlias = Sequence[str | list[int]]


def origin_of(path: Path) -> Origin | None:
    with suppress(PrefixError):
        return stored_origin(_native.inspect_prefix_file(path))
    return None


def erase_copies(store: Path, texts: Texts, own: Set[str], spared: Set[str]) -> None:
    """Deletes the files named in `own`, and any model's that hold all or part of a text.

    It leaves those in `spared`.
    """
    if any(store.glob(".kvfork-*.partial")):
        _native.list_store(store)  # It deletes those whose writer has died.
    for path in store.glob("*.kvf"):
        if path.name not in spared and (path.name in own or _may_hold(path, texts)):
            _remove(path)


def trim(store: Path, limit: int) -> None:
    """Deletes the least recently used files until they take at most `limit` bytes."""
    with suppress(FileNotFoundError):  # Listing opens every file, which is seldom needed.
        if sum(path.stat().st_size for path in store.glob("*.kvf")) <= limit:
            return
    free(store, sum(file.bytes for file in _native.list_store(store)) - limit)


def free(store: Path, nbytes: int) -> None:
    """Deletes the least recently used files until that many bytes are gone, or all are."""
    for file in reversed(_native.list_store(store)):
        if nbytes > 0:
            nbytes -= file.bytes
            _remove(Path(file.path))


def _may_hold(path: Path, texts: Texts) -> bool:
    try:
        origin = stored_origin(_native.inspect_prefix_file(path))
    except PrefixError as error:
        return error.kind in ("damaged", "newer")
    if origin.document is None:
        return any(text in origin.pieces for text in texts)
    if isinstance(held := origin.document.text, str):
        return any(isinstance(text, str) and held in text for text in texts)
    return held in texts


def _remove(path: Path) -> None:
    try:
        _native.remove_from_store(path.parent, path.name)
    except PrefixError as error:
        if error.kind != "unusable":  # A file that someone saved there by name is theirs.
            raise
