"""One call of `Library.put`: a text, a file, or each file of a folder."""

import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from kvfork._document.catalogue.collection import Collection
from kvfork._document.catalogue.database import between_transactions
from kvfork._document.catalogue.entries import Kept, Source, SourceFile, describe
from kvfork._document.reading import as_content
from kvfork._files.folders import files_in
from kvfork._files.names import storable
from kvfork._files.reading import file_bytes, read_with_doubts
from kvfork._input.arguments import as_choice, as_path, as_string, check_size, refuse
from kvfork._input.limits import MAX_NAME_CHARACTERS
from kvfork._report.progress import Progress, ProgressBar
from kvfork._report.warnings import warn_caller
from kvfork._runtime.work import PAUSE, Work
from kvfork._text.names import is_name
from kvfork.errors import InputError
from kvfork.results import FileText, Put

# A transaction waits for the disk, so a folder's files share one, up to this much.
_BATCH_DOCUMENTS = 256
_BATCH_BYTES = 16_000_000
_MOST_QUOTED = 10


class Putting:
    def __init__(self, collection: Collection, encoding: str | None, exclude: object) -> None:
        if not isinstance(exclude, Iterable) or isinstance(exclude, str):
            refuse("exclude", exclude, "a list of paths")
        self._collection = collection
        self._encoding = encoding
        self._excluded = {os.path.realpath(as_path("a path in exclude", path)) for path in exclude}
        self._batch: list[Kept] = []
        self._moved: dict[str, SourceFile] = {}  # By id: another file has the same text.

    def put(
        self, given: object, name: str | None, errors: str, progress: Progress
    ) -> Work[Put | list[Put]]:
        as_choice("errors", errors, "raise", "return")
        name = None if name is None else _as_name(name)
        if isinstance(given, os.PathLike) and (folder := as_path("the path", given)).is_dir():
            return (yield from self._folder(folder, name, errors, progress))
        try:
            put = self._one(given, name)
        except InputError as error:
            if errors == "raise":
                raise
            known = name or getattr(given, "name", "")
            return Put(known, "failed", error.with_traceback(None))
        is_first = self._collection.is_empty()
        self._flush()
        if is_first:  # Later puts then keep it in step, and a search need not write.
            self._collection.build_index()
        return put

    def _one(self, given: object, name: str | None) -> Put:
        if isinstance(given, os.PathLike):
            path = as_path("the path", given)
            return self._file(path, name or storable(path.name), is_named=name is not None)
        if not isinstance(given, str | FileText):
            refuse("the document", given, "a text, or the Path of a file or a folder")
        if isinstance(given, str) and is_name(given):
            raise InputError(
                f"put takes a string for the text itself, and {given!r} is a file's name or a URL; "
                "pass Path(name), or to keep these very characters, kvfork.FileText(name, text)"
            )
        content = as_content(given)
        if (name := name or content.name) is None:
            raise InputError('a text needs a name in the library; add one, as in name="acme"')
        name, source = _as_name(name), Source(content.text, page_starts=content.page_starts)
        return self._add(name, source, None, self._collection.find(name))

    def _folder(
        self, folder: Path, name: str | None, errors: str, progress: Progress
    ) -> Work[list[Put]]:
        with between_transactions():
            found = files_in(folder)
        paths = [path for path in found if os.path.realpath(path) not in self._excluded]
        puts: list[Put] = []
        if not paths:
            raise InputError(f"{storable(folder)} has no files in it; name a folder of documents")
        with ProgressBar(progress, "Putting", "file") as bar:
            for path in paths:
                bar.update(len(puts), len(paths))
                inside = storable(Path(name or "", path.relative_to(folder)).as_posix())
                try:
                    puts.append(self._file(path, inside, is_named=name is not None))
                except InputError as error:
                    puts.append(Put(inside, "failed", error.with_traceback(None)))
                size = sum(document.entry.nbytes for document in self._batch)
                if len(self._batch) >= _BATCH_DOCUMENTS or size >= _BATCH_BYTES:
                    self._flush()
                yield PAUSE
            self._flush()
            bar.update(len(puts), len(paths))
        if any(put.status in ("added", "replaced") for put in puts):
            self._collection.build_index()
        if errors == "raise" and (failed := [str(put.error) for put in puts if put.error]):
            heading = (
                f"{len(failed):,} of {len(puts):,} files could not be read; the others are in the "
                'library, and errors="return" gives the outcome of each:'
            )
            raise InputError("\n".join([heading, *failed[:_MOST_QUOTED]]))
        return puts

    def _file(self, path: Path, name: str, *, is_named: bool) -> Put:
        data, earlier = file_bytes(path), self._collection.find(_as_name(name))
        digest = f"{hashlib.sha256(data).hexdigest()} {self._encoding}"
        file = SourceFile(os.fsencode(os.path.realpath(path)), digest)
        known = earlier.file if earlier else None
        is_namesake = bool(known and known.path != file.path and os.path.exists(known.path))  # noqa: PTH110
        if known and known.digest == digest:
            if known.path != file.path and not is_namesake:
                self._moved[self._collection.id_of(name)] = file
            return Put(name, "unchanged")
        if known and is_namesake and not is_named:
            raise InputError(
                f"{storable(path)} would replace {name!r}, which came from "
                f"{storable(os.fsdecode(known.path))}; give it a name= of its own, or remove that "
                "document first"
            )
        found, doubts = read_with_doubts(data, name=storable(path), encoding=self._encoding)
        for doubt in doubts:
            warn_caller(doubt)
            file = file._replace(digest="")  # So that the next put warns too.
        return self._add(name, Source(found.text, page_starts=found.page_starts), file, earlier)

    def _add(self, name: str, source: Source, file: SourceFile | None, earlier: Kept | None) -> Put:
        if earlier and earlier.entry.digest == source.digest:
            if file and file != earlier.file:
                self._moved[earlier.entry.id] = file
            return Put(name, "unchanged")
        entry = describe(self._collection.owner, name, source, int(time.time()))
        self._batch.append(Kept(replace(entry, id=self._collection.id_of(name)), source, file))
        return Put(name, "replaced" if earlier else "added")

    def _flush(self) -> None:
        if self._batch:
            self._collection.catalogue.put(self._collection.owner, self._batch)
        if self._moved:
            self._collection.note_files(self._moved)
        self._batch, self._moved = [], {}


def _as_name(name: object) -> str:
    if not (text := as_string("name", name)):
        refuse("name", name, 'a name such as "acme"')
    check_size("name", len(text), MAX_NAME_CHARACTERS, "characters", "shorten it")
    return text
