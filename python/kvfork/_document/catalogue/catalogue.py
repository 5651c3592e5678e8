"""Keeps documents by owner and id, whatever model reads them."""

import json
import sqlite3
from collections import Counter
from dataclasses import asdict, fields, replace
from itertools import starmap
from pathlib import Path

from kvfork._document.catalogue import json_records, prefix_files
from kvfork._document.catalogue.database import FILE_NAME, PAGE_BYTES, Database, NoRoom
from kvfork._document.catalogue.entries import Entry, Source

_ENTRIES = f"SELECT {', '.join(field.name for field in fields(Entry))} FROM documents"
_NEWEST_FIRST = "ORDER BY created DESC, number DESC"
_ONE = "WHERE owner = ? AND id = ?"


class Catalogue:
    """Any number of threads and processes may share one. A change is on the disk when it returns.

    A method that fails raises `CatalogueError`.
    """

    def __init__(self, store: Path | None, limit: int | None = None) -> None:
        """Without a store it is in memory. `limit` is for the bytes of all the store's files."""
        self._store = store
        self._limit = None if store is None else limit
        self._database = Database(store and store / FILE_NAME)

    def nbytes(self) -> int:
        return self._database.nbytes()

    def counts(self) -> Counter[str]:
        """How many documents each owner has."""
        with self._database.reading() as db:
            return Counter(dict(db.execute("SELECT owner, count(*) FROM documents GROUP BY owner")))

    def entries(self, owner: str | None = None) -> list[Entry]:
        """One owner's, or everyone's. The newest first."""
        with self._database.reading() as db:
            if owner is None:
                return _entries(db, _NEWEST_FIRST)
            return _entries(db, f"WHERE owner = ? {_NEWEST_FIRST}", owner)

    def entry(self, owner: str, id: str) -> Entry | None:
        with self._database.reading() as db:
            return next(iter(_entries(db, _ONE, owner, id)), None)

    def source(self, owner: str, id: str) -> Source | None:
        with self._database.reading() as db:
            return _source(db, owner, id)

    def has(self, entry: Entry) -> bool:
        """Whether its owner has the same source under the same name."""
        with self._database.reading() as db:
            return bool(_same_as(db, entry))

    def check_room(self, entry: Entry, owners: int) -> None:
        """Says beforehand, to within a few pages, whether the limit would refuse `add`.

        With its owner's other documents, it must also fit an equal share of the limit.
        """
        if self._limit is not None and owners > 1:
            with self._database.reading() as db:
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
        with self._database.writing() as db:
            if earlier := _same_as(db, entry):
                entry = replace(earlier[0], tokens=entry.tokens, ids_check=entry.ids_check)
            else:
                _insert(db, entry, source)
            _note_reading(db, entry, prefix_file)
            if not earlier:
                (size,) = db.execute(
                    "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                ).fetchone()
                self._check_size(size, entry)
        if self._store is not None and self._limit is not None:
            prefix_files.trim(self._store, self._limit - self.nbytes())
        return entry

    def note_reading(self, entry: Entry, prefix_file: str | None) -> None:
        """Records that a model has read it as `entry.tokens` tokens, into that file."""
        with self._database.writing() as db:
            _note_reading(db, entry, prefix_file)

    def remove(self, owner: str, id: str) -> bool:
        """Leaves its text nowhere in the store, but where another document has the same."""
        with self._database.reading() as db:
            if (source := _source(db, owner, id)) is None:
                return False
            (entry,), own = _entries(db, _ONE, owner, id), _prefix_files(db, _ONE, owner, id)
            others = _prefix_files(db, "WHERE NOT (owner = ? AND id = ?)", owner, id)
        # First, so that a crash leaves a document to delete again.
        if self._store is not None:
            prefix_files.erase_copies(self._store, source.text, own, others)
        try:
            self._delete(entry)
        except NoRoom:
            assert self._store is not None
            # The journal takes its pages, as many that move into their place, and a few others.
            own_bytes = _bytes_taken(entry.nbytes, entry.name)
            prefix_files.free(self._store, 2 * own_bytes + 64 * PAGE_BYTES)
            self._delete(entry)
        self.erase_copies(source, own)  # A document that shared them may have gone meanwhile.
        return True

    def erase_copies(self, source: Source, own: set[str] | None = None) -> None:
        """Deletes the prefix files of a text, except those that a document uses."""
        if self._store is not None:
            with self._database.reading() as db:
                used = _prefix_files(db, "")
            prefix_files.erase_copies(self._store, source.text, own or set(), used)

    def erase(self) -> None:
        """Deletes every document, but no prefix file."""
        for path in self.json_records():
            self.remove_json_record(path)
        self._database.erase()

    def reassign(self, old: str, new: str) -> int:
        """Gives one owner's documents to another, with their ids. Returns how many there were."""
        if old == new or not self.counts()[old]:
            return 0
        with self._database.writing() as db:
            moved = _entries(db, "WHERE owner = ?", old)
            for entry in moved:
                ids = [entry.id]
                if (source := _source(db, new, entry.id)) is not None:
                    there = _entries(db, _ONE, new, entry.id)[0]
                    # Ids from JSON records leave the name out, so two documents may have one.
                    ids = [] if there.name == entry.name else [source.id_as(entry.name)]
                for id in ids:
                    update = f"UPDATE OR IGNORE documents SET owner = ?, id = ? {_ONE}"
                    db.execute(update, (new, id, old, entry.id))
            db.execute("DELETE FROM documents WHERE owner = ?", (old,))  # The new owner has these.
        return len(moved)

    def verify(self) -> None:
        """Checks the file's structure, and every source against its digest."""
        with self._database.reading() as db:
            (finding,) = db.execute("PRAGMA integrity_check(1)").fetchone()
        if finding != "ok":
            raise self._database.damaged(" ".join(finding.split()))
        for entry in self.entries():
            source = self.source(entry.owner, entry.id)
            if source is not None and source.digest != entry.digest:
                raise self._database.damaged(f"the text of {entry.id} has changed")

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
                with self._database.writing() as db:
                    if not _entries(db, _ONE, record.entry.owner, record.entry.id):
                        _insert(db, record.entry, record.source)
                        _note_reading(db, record.entry, record.prefix_file)
            elif path.exists() and not json_records.is_draft(path):
                damaged.append(path)
                continue
            json_records.remove(store, path)
        return damaged

    def _delete(self, entry: Entry) -> None:
        with self._database.writing() as db:
            db.execute(f"DELETE FROM documents {_ONE}", (entry.owner, entry.id))

    def _check_size(self, size: int, entry: Entry) -> None:
        if self._limit is not None and size > self._limit:
            raise NoRoom(
                f"with its {entry.nbytes:,} bytes the store's documents would take {size:,}, but "
                f"the limit is {self._limit:,}; delete some, or raise --store-limit"
            )


def _bytes_taken(nbytes: int, name: str | None) -> int:
    """In the file, about: a row has its padding, and SQLite takes a hundredth of each page."""
    return nbytes * 101 // 100 + len((name or "").encode()) + 2 * PAGE_BYTES


def _entries(db: sqlite3.Connection, which: str, *values: object) -> list[Entry]:
    return [Entry(*row) for row in db.execute(f"{_ENTRIES} {which}", values)]


def _same_as(db: sqlite3.Connection, entry: Entry) -> list[Entry]:
    # The size comes before the padding, and so spares most rows a read of their other pages.
    same = "WHERE owner = ? AND nbytes = ? AND digest = ? AND name IS ?"
    return _entries(db, same, entry.owner, entry.nbytes, entry.digest, entry.name)


def _source(db: sqlite3.Connection, owner: str, id: str) -> Source | None:
    columns = "text, token_ids, instructions, template_args, thinking"
    if (
        row := db.execute(f"SELECT {columns} FROM documents {_ONE}", (owner, id)).fetchone()
    ) is None:
        return None
    text, token_ids, instructions, template_args, thinking = row
    content = json.loads(token_ids) if text is None else text
    return Source(content, instructions, json.loads(template_args), bool(thinking))


def _prefix_files(db: sqlite3.Connection, whose: str, *values: object) -> set[str]:
    query = f"SELECT f.name FROM prefix_files AS f JOIN documents ON number = document {whose}"
    return {name for (name,) in db.execute(query, values)}


def _insert(db: sqlite3.Connection, entry: Entry, source: Source) -> None:
    is_string = isinstance(source.text, str)
    row = asdict(entry) | {
        "text": source.text if is_string else None,
        "token_ids": None if is_string else json.dumps(source.text, separators=(",", ":")),
        "instructions": source.instructions,
        "template_args": json.dumps(source.template_args),
        "thinking": source.thinking,
    }
    db.execute(f"INSERT INTO documents ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)


def _note_reading(db: sqlite3.Connection, entry: Entry, prefix_file: str | None) -> None:
    """Writes nothing where nothing is new, so that it works on a full disk too."""
    key, figures = (entry.owner, entry.id), (entry.tokens, entry.ids_check)
    changed = "(tokens, ids_check) IS NOT (?, ?)"
    update = f"UPDATE documents SET (tokens, ids_check) = (?, ?) {_ONE} AND {changed}"
    db.execute(update, (*figures, *key, *figures))
    if prefix_file is not None:
        insert = f"INSERT OR IGNORE INTO prefix_files SELECT number, ? FROM documents {_ONE}"
        db.execute(insert, (prefix_file, *key))
