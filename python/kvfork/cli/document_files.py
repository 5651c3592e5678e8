"""Finds the documents that a command's paths stand for, and names each."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from kvfork._files.folders import files_in
from kvfork._files.names import storable
from kvfork.cli import terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.file_roles import role_of, spare_from_stderr


def find_documents(
    paths: Sequence[str], is_own_output: Callable[[Path], bool] = lambda _: False
) -> dict[str, Path]:
    """By name: the path inside the folder, if that is all that is given, or else the whole path."""
    found, notes = {}, []
    named = set(map(os.path.realpath, paths))
    for given in map(Path, paths):
        if not given.is_dir():
            found[storable(given)] = given
            continue
        for path in files_in(given):
            if (role := role_of(path)) is None:
                found[storable(path.relative_to(given) if len(paths) == 1 else path)] = path
            elif role.had_content and not is_own_output(path):
                spare_from_stderr(path)
                raise WrongCallError(
                    f"{storable(path)} is a document in {given}, and {role.name} would change it: "
                    "write to a new file, or to one outside the folder"
                )
            elif path.is_file() and path.stat().st_size and os.path.realpath(path) not in named:
                notes.append(f"{storable(path)} is not read as a document: it is {role.name}")
    for note in notes:  # Only now is it known that stderr is no document.
        terminal.note(note)
    if not found:
        raise CommandError(f"there is no document in {' or '.join(paths)}: name another folder")
    return found
