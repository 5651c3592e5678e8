"""One owner's documents, as a library sees them."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kvfork._document.catalogue import tables
from kvfork._document.catalogue.catalogue import Catalogue
from kvfork._document.catalogue.database import NoRoom
from kvfork._document.catalogue.entries import Kept, SourceFile
from kvfork._document.catalogue.search_index import Match, SearchIndex
from kvfork._input.arguments import as_string
from kvfork.errors import InputError

_LIBRARY_OWNER = "(library)"  # No server's owner can have this name.


class UnknownDocument(InputError, KeyError):
    __str__ = Exception.__str__  # KeyError's would quote the message.


@dataclass(frozen=True)
class Collection:
    """A document's key is its name in a library's own file, and its id in a server's catalogue."""

    catalogue: Catalogue
    owner: str = _LIBRARY_OWNER

    @classmethod
    def of_library(cls, file: Path | None, store: Path | None) -> "Collection":
        """Its file is made by the first `put`. Any other kind of file is refused at once."""
        if file and file.is_dir():
            raise InputError(
                f"{file} is a folder; name the library's own file, such as contracts.db, and then "
                "put the folder in it"
            )
        collection = cls(Catalogue.of_library(file, store))
        collection.find("")  # It refuses a foreign or a newer file.
        return collection

    @property
    def is_keyed_by_name(self) -> bool:
        return self.owner == _LIBRARY_OWNER

    def id_of(self, key: str) -> str:
        if not self.is_keyed_by_name:
            return key
        return f"doc-{hashlib.sha256(key.encode()).hexdigest()[:24]}"

    def key_of(self, document: Kept) -> str:
        return document.entry.name or "" if self.is_keyed_by_name else document.entry.id

    def keys(self) -> list[str]:
        column = "name" if self.is_keyed_by_name else "id"
        with self.catalogue.database.reading() as db:
            rows = db.execute(f"SELECT {column} FROM documents WHERE owner = ?", (self.owner,))
            return sorted(key for (key,) in rows)

    def is_empty(self) -> bool:
        with self.catalogue.database.reading() as db:
            return not tables.entries(db, "WHERE owner = ? LIMIT 1", self.owner)

    def ids_of(self, keys: Iterable[object]) -> list[str]:
        """Refuses a key that no document has."""
        ids = {self.id_of(key): key for key in (as_string("a document's name", k) for k in keys)}
        with self.catalogue.database.reading() as db:
            for id, key in ids.items():
                if not db.execute(
                    f"SELECT 1 FROM documents {tables.ONE}", (self.owner, id)
                ).fetchone():
                    raise self._unknown(key)
        return list(ids)

    def find(self, key: str) -> Kept | None:
        with self.catalogue.database.reading() as db:
            return tables.find(db, self.owner, self.id_of(key))

    def get(self, key: str) -> Kept:
        if (document := self.find(key)) is None:
            raise self._unknown(key)
        return document

    def note_files(self, files: dict[str, SourceFile]) -> None:
        """By id, for documents whose text is as it was."""
        update = f"UPDATE documents SET (file_path, file_digest) = (?, ?) {tables.ONE}"
        with self.catalogue.database.writing() as db:
            db.executemany(update, [(*file, self.owner, id) for id, file in files.items()])

    def build_index(self) -> None:
        with self.catalogue.database.writing() as db:
            SearchIndex(db, self.owner).build()

    def search(
        self, terms: list[str], count: int, ids: list[str] | None, loaded: dict[object, Kept]
    ) -> list[tuple[Kept, Match]]:
        """`loaded` keeps the documents that were found, so that a call holds each text once."""
        database = self.catalogue.database
        with database.reading() as db:
            is_built = SearchIndex(db, self.owner).exists()
        if not is_built and self.is_empty():
            return []
        with database.reading() if is_built else database.writing() as db:
            index = SearchIndex(db, self.owner)
            index.build()
            matches = index.search(terms, count, ids)
            for key in {(match.id, match.digest) for match in matches} - loaded.keys():
                if document := tables.find(db, self.owner, key[0]):
                    loaded[key] = document
        return [(loaded[match.id, match.digest], match) for match in matches]

    def note_passages(self, files: list[tuple[Kept, Path | None]]) -> None:
        """Records where passages were stored, and erases those of a text that went meanwhile."""
        with suppress(NoRoom), self.catalogue.database.writing() as db:
            for document, path in files:  # Without its record, a file is still found by its text.
                if path:
                    tables.note_prefix_file(db, document.entry, path.name)
        for entry, source in {each.entry: each.source for each, _ in files}.items():
            now = self.catalogue.entry(entry.owner, entry.id)
            if now is None or now.digest != entry.digest:
                self.catalogue.erase_copies(source)

    def _unknown(self, key: str) -> UnknownDocument:
        return UnknownDocument(f"the library has no document {key[:200]!r}; names() lists them")
