"""Keeps documents by owner and id, whatever model reads them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING

from kvfork._document.catalogue import json_records, prefix_files, tables
from kvfork._document.catalogue.database import FILE_NAME, PAGE_BYTES, Database, NoRoom
from kvfork._document.catalogue.entries import Entry, Kept, Source, id_from
from kvfork._document.catalogue.search_index import SearchIndex
from kvfork._document.catalogue.tables import ONE

if TYPE_CHECKING:
    from sqlite3 import Connection

_NEWEST_FIRST = "ORDER BY created DESC, number DESC"


class Catalogue:
    """Any number of threads and processes may share one. A change is on the disk when it returns.

    A method that fails raises `CatalogueError`.
    """

    def __init__(self, store: Path | None, limit: int | None = None) -> None:
        """Without a store it is in memory. `limit` is for the bytes of all the store's files."""
        self._store = store
        self._limit = None if store is None else limit
        self._is_library = False
        self.database = Database(store and store / FILE_NAME)

    @classmethod
    def of_library(cls, file: Path | None, store: Path | None) -> Catalogue:
        """One in a file of its own, or in memory. Its passages go to the store, if there is one."""
        catalogue = cls(None)
        catalogue._store, catalogue._is_library, catalogue.database = store, True, Database(file)
        return catalogue

    def nbytes(self) -> int:
        return self.database.nbytes()

    def counts(self) -> Counter[str]:
        """How many documents each owner has."""
        with self.database.reading() as db:
            return Counter(dict(db.execute("SELECT owner, count(*) FROM documents GROUP BY owner")))

    def text_bytes(self, owner: str) -> int:
        with self.database.reading() as db:
            query = "SELECT total(nbytes) FROM documents WHERE owner = ?"
            return int(db.execute(query, (owner,)).fetchone()[0])

    def entries(self, owner: str | None = None) -> list[Entry]:
        """One owner's, or everyone's. The newest first."""
        with self.database.reading() as db:
            if owner is None:
                return tables.entries(db, _NEWEST_FIRST)
            return tables.entries(db, f"WHERE owner = ? {_NEWEST_FIRST}", owner)

    def entry(self, owner: str, id: str) -> Entry | None:
        with self.database.reading() as db:
            return next(iter(tables.entries(db, ONE, owner, id)), None)

    def source(self, owner: str, id: str) -> Source | None:
        with self.database.reading() as db:
            document = tables.find(db, owner, id)
        return document.source if document else None

    def has(self, entry: Entry) -> bool:
        """Whether its owner has the same source under the same name."""
        with self.database.reading() as db:
            return bool(tables.same_as(db, entry))

    def check_room(self, entry: Entry, owners: int) -> None:
        """Says beforehand, to within a few pages, whether the limit would refuse `add`.

        With its owner's other documents, it must also fit an equal share of the limit.
        """
        if self._limit is not None and owners > 1:
            with self.database.reading() as db:
                query = "SELECT nbytes, name FROM documents WHERE owner = ?"
                sizes = [(entry.nbytes, entry.name), *db.execute(query, (entry.owner,))]
            size, share = sum(starmap(_bytes_taken, sizes)), self._limit // owners
            if size > share:
                raise NoRoom(
                    f"with its {entry.nbytes:,} bytes your documents would take {size:,}, but each "
                    f"owner's share of the store is {share:,}; delete some, or raise --store-limit"
                )
        self._check_size(self.nbytes() + entry.nbytes + PAGE_BYTES, entry)

    def add(self, entry: Entry, source: Source, prefix_file: str | None) -> Entry:
        """The entry as it is kept. The same source under the same name is the same document."""
        with self.database.writing() as db:
            if earlier := tables.same_as(db, entry):
                entry = replace(earlier[0], tokens=entry.tokens, ids_check=entry.ids_check)
            else:
                # A document that was replaced may have kept its id.
                while tables.entries(db, ONE, entry.owner, entry.id):
                    entry = replace(entry, id=id_from(entry.digest, entry.id))
                tables.insert(db, Kept(entry, source))
            tables.note_reading(db, entry, prefix_file)
            if not earlier:
                self._check_size(_size(db), entry)
        self._trim()
        return entry

    def replace(self, entry: Entry, source: Source, prefix_file: str | None) -> Entry | None:
        """Puts it in the place of the document with its id, if there is one, and erases that."""
        spared = set() if prefix_file is None else {prefix_file}
        new = [Kept(entry, source)]
        if not self._change(entry.owner, {entry.id}, new, spared, only_if_there=True):
            return None
        with suppress(NoRoom):  # A deletion finds the file by its text too.
            self.note_reading(entry, prefix_file)
        self._trim()
        return entry

    def put(self, owner: str, documents: Sequence[Kept]) -> None:
        """Adds them all, or none. Each erases any document that has its id."""
        self._change(owner, {document.entry.id for document in documents}, documents)

    def note_reading(self, entry: Entry, prefix_file: str | None) -> None:
        """Records that a model has read it as `entry.tokens` tokens, into that file."""
        with self.database.writing() as db:
            tables.note_reading(db, entry, prefix_file)

    def note_store(self) -> None:
        """Comes before a library's text goes to the store, so that any model's removal finds it."""
        if self._is_library and self._store and self._store not in self._noted_stores():
            with self.database.writing() as db:
                db.execute("INSERT OR IGNORE INTO stores VALUES (?)", (bytes(self._store),))

    def remove(self, owner: str, id: str) -> bool:
        """Leaves its text nowhere in the store, but where another document has the same."""
        try:
            return self._change(owner, {id}, only_if_there=True)
        except NoRoom:
            if self._is_library or self._store is None or not (entry := self.entry(owner, id)):
                raise
            with self.database.reading() as db:
                own_bytes = _bytes_taken(entry.nbytes, entry.name) + SearchIndex(db, owner).nbytes()
            # The journal takes its pages, as many that move into their place, and a few others.
            prefix_files.free(self._store, 2 * own_bytes + 64 * PAGE_BYTES)
            return self._change(owner, {id}, only_if_there=True)

    def erase_copies(self, source: Source) -> None:
        """Deletes the prefix files of a text, except those that a document uses."""
        self._erase_copies("", set(), [source.text], set())

    def erase(self) -> None:
        """Deletes every document, but no prefix file."""
        for path in self.json_records():
            self.remove_json_record(path)
        self.database.erase()

    def reassign(self, old: str, new: str) -> int:
        """Gives one owner's documents to another, with their ids. Returns how many there were."""
        if old == new or not self.counts()[old]:
            return 0
        with self.database.writing() as db:
            for owner in (old, new):
                SearchIndex(db, owner).drop()
            moved = tables.entries(db, "WHERE owner = ?", old)
            for entry in moved:
                id = entry.id
                # Two documents may have one id: JSON records' leave the name out, and a
                # replacement keeps the id of another text.
                seed = entry.name
                while there := tables.entries(db, ONE, new, id):
                    if (there[0].name, there[0].digest) == (entry.name, entry.digest):
                        break
                    id = seed = id_from(entry.digest, seed)
                update = f"UPDATE OR IGNORE documents SET owner = ?, id = ? {ONE}"
                db.execute(update, (new, id, old, entry.id))
            db.execute("DELETE FROM documents WHERE owner = ?", (old,))  # The new owner has these.
        return len(moved)

    def verify(self) -> None:
        """Checks the file's structure, and every source against its digest."""
        with self.database.reading() as db:
            (finding,) = db.execute("PRAGMA integrity_check(1)").fetchone()
        if finding != "ok":
            raise self.database.damaged(" ".join(finding.split()))
        for entry in self.entries():
            source = self.source(entry.owner, entry.id)
            if source is not None and source.digest != entry.digest:
                raise self.database.damaged(f"the text of {entry.id} has changed")

    def json_records(self) -> dict[Path, Entry | None]:
        """The files that await `migrate`, with None for those that cannot be read."""
        if (store := self._store) is None:
            return {}
        records = ((path, json_records.read(store, path)) for path in json_records.find(store))
        return {path: record.entry if record else None for path, record in records}

    def remove_json_record(self, path: Path) -> None:
        assert self._store is not None
        json_records.remove(self._store, path)

    def migrate(self) -> list[Path]:
        """Moves JSON records in, whatever the limit. Returns the damaged ones, which stay."""
        if (store := self._store) is None:
            return []
        damaged = []
        for path in json_records.find(store):
            if (record := json_records.read(store, path)) is not None:
                with self.database.writing() as db:
                    if not tables.entries(db, ONE, record.entry.owner, record.entry.id):
                        tables.insert(db, Kept(record.entry, record.source))
                        tables.note_reading(db, record.entry, record.prefix_file)
            elif path.exists() and not json_records.is_draft(path):
                damaged.append(path)
                continue
            json_records.remove(store, path)
        return damaged

    def _change(
        self,
        owner: str,
        ids: set[str],
        new: Sequence[Kept] = (),
        spared: Set[str] = frozenset(),
        *,
        only_if_there: bool = False,
    ) -> bool:
        """Erases the documents with those ids and adds the new, at once. False if it did not."""
        with self.database.reading() as db:
            texts = _texts(db, owner, ids)
        if only_if_there and not texts:
            return False
        # First, so that a crash leaves a document to delete again.
        own = self._erase_copies(owner, ids, list(texts.values()), spared)
        with self.database.writing() as db:
            texts, size = _texts(db, owner, ids), _size(db)
            if only_if_there and not texts:
                return False
            for id in texts:
                tables.delete(db, owner, id)
            for document in new:
                tables.insert(db, document)
            if new and _size(db) > size:
                self._check_size(_size(db), new[0].entry)
        # Again: a passage may have been stored meanwhile, or a document that shared one have gone.
        self._erase_copies(owner, set(), list(texts.values()), spared, own)
        return True

    def _erase_copies(
        self,
        owner: str,
        ids: set[str],
        texts: prefix_files.Texts,
        spared: Set[str],
        also: Set[str] = frozenset(),
    ) -> set[str]:
        """Spares the files of all documents but those. Returns the names of theirs."""
        if not texts:
            return set()
        with self.database.reading() as db:
            own, others = tables.prefix_files(db, owner, ids)
        for store in {self._store, *self._noted_stores()}:
            if store is not None:
                prefix_files.erase_copies(store, texts, own | also, others | spared)
        return own

    def _noted_stores(self) -> list[Path]:
        if not self._is_library:
            return []
        with self.database.reading() as db:
            return [Path(os.fsdecode(path)) for (path,) in db.execute("SELECT folder FROM stores")]

    def _trim(self) -> None:
        if self._store is not None and self._limit is not None:
            prefix_files.trim(self._store, self._limit - self.nbytes())

    def _check_size(self, size: int, entry: Entry) -> None:
        if self._limit is not None and size > self._limit:
            raise NoRoom(
                f"with its {entry.nbytes:,} bytes the store's documents would take {size:,}, but "
                f"the limit is {self._limit:,}; delete some, or raise --store-limit"
            )


def _bytes_taken(nbytes: int, name: str | None) -> int:
    """In the file, about: a row has its padding, and SQLite takes a hundredth of each page."""
    return nbytes * 101 // 100 + len((name or "").encode()) + 2 * PAGE_BYTES


def _size(db: Connection) -> int:
    """Of the file, once the transaction has ended and its free pages have gone."""
    of = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    (size,) = db.execute(f"SELECT (page_count - freelist_count) * page_size FROM {of}").fetchone()
    return int(size)


def _texts(db: Connection, owner: str, ids: set[str]) -> dict[str, str | list[int]]:
    found = (tables.find(db, owner, id) for id in ids)
    return {document.entry.id: document.source.text for document in found if document}
