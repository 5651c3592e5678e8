"""Finds the documents that a command's paths stand for, and names each."""

from collections.abc import Sequence
from pathlib import Path

import kvfork
from kvfork._files.folders import files_in
from kvfork._files.names import storable
from kvfork.cli.failures import CommandError
from kvfork.cli.file_roles import has_role


def find_documents(paths: Sequence[str], store: kvfork.Store | None) -> dict[str, Path]:
    """By name: the path inside the folder, if that is all that is given, or else the whole path."""
    found = {}
    for given in map(Path, paths):
        if not given.is_dir():
            found[storable(given)] = given
            continue
        for path in files_in(given):
            if not has_role(path) and not _is_stored(path, store):
                found[storable(path.relative_to(given) if len(paths) == 1 else path)] = path
    if not found:
        raise CommandError(f"there is no document in {' or '.join(paths)}: name another folder")
    return found


def _is_stored(path: Path, store: kvfork.Store | None) -> bool:
    if store is None or path.suffix not in (".kvf", ".sqlite"):
        return False
    return path.parent.resolve() == store.folder.resolve()
