"""The folder where models keep their prefixes between runs. Nothing here needs a model."""

from __future__ import annotations

import builtins
import os
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from kvfork import _native
from kvfork._input.arguments import as_path
from kvfork._input.keywords import methods_check_keywords
from kvfork._prefix.origin import stored_origin
from kvfork._report.progress import Progress, ProgressBar
from kvfork.errors import InputError, PrefixError
from kvfork.results import StoredPrefix


@methods_check_keywords()
class Store:
    """Any number of models and processes may share one. It touches only the files that it wrote."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        """The default is in the user's cache folder. A folder is made when it is first written."""
        if folder is None:
            import platformdirs

            folder = platformdirs.user_cache_path("kvfork") / "store"
        self._folder = as_path("store", folder).absolute()

    @property
    def folder(self) -> Path:
        return self._folder

    def list(self) -> builtins.list[StoredPrefix]:
        """Every model's files, the most recently used first. Only their headers are read."""
        return [_describe(file) for file in _native.list_store(self._folder)]

    def remove(self, entry: StoredPrefix | str | os.PathLike[str]) -> bool:
        """Deletes a file, given its entry, name or path, and says whether it was there."""
        path = entry.path if isinstance(entry, StoredPrefix) else as_path("entry", entry)
        if (self._folder / path).parent.resolve() != self._folder.resolve():
            raise InputError(f"{path} is not in the store {self._folder}; give a name from list()")
        return _native.remove_from_store(self._folder, path.name)

    def verify(self, *, progress: Progress = None) -> builtins.list[StoredPrefix]:
        """The same as `list`, but every byte is checked, so `problem` tells of any damage."""
        entries = self.list()
        done, total = 0, sum(entry.nbytes for entry in entries)
        checked = []
        with ProgressBar(progress, "Verifying", "B") as bar:
            for entry in entries:
                bar.update(done, total)
                done += entry.nbytes
                try:
                    _native.verify_prefix_file(entry.path)
                    checked.append(entry)
                except PrefixError as error:
                    if entry.path.exists():  # Otherwise another process has just evicted it.
                        checked.append(replace(entry, problem=str(error)))
        return checked

    def __repr__(self) -> str:
        return f"kvfork.Store({str(self._folder)!r})"


def _describe(file: _native.PrefixFileInfo) -> StoredPrefix:
    path, token_ids = Path(file.path), file.tokens
    try:
        preview = stored_origin(file).preview()
    except PrefixError:
        preview = ""  # The store matches by token ids alone, so the file still serves.
    return StoredPrefix(
        name=path.name,
        path=path,
        nbytes=file.bytes,
        last_used=datetime.fromtimestamp(file.last_used).astimezone(),
        model=file.model,
        fingerprint=file.fingerprint,
        dtype=file.dtype,
        isa=file.isa,
        tokens=len(token_ids),
        preview=preview,
        problem=file.problem or None,
    )
