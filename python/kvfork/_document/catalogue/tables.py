"""The statements that read and write documents' rows, within a transaction."""

from __future__ import annotations

import json
from dataclasses import asdict, fields
from typing import TYPE_CHECKING

from kvfork._document.catalogue.entries import Entry, Kept, Source, SourceFile
from kvfork._document.catalogue.search_index import SearchIndex

if TYPE_CHECKING:
    from sqlite3 import Connection

ONE = "WHERE owner = ? AND id = ?"

_ENTRY_COLUMNS = [field.name for field in fields(Entry)]


def entries(db: Connection, which: str, *values: object) -> list[Entry]:
    query = f"SELECT {', '.join(_ENTRY_COLUMNS)} FROM documents {which}"
    return [Entry(*row) for row in db.execute(query, values)]


def same_as(db: Connection, entry: Entry) -> list[Entry]:
    # The size comes before the padding, and so spares most rows a read of their other pages.
    same = "WHERE owner = ? AND nbytes = ? AND digest = ? AND name IS ?"
    return entries(db, same, entry.owner, entry.nbytes, entry.digest, entry.name)


def find(db: Connection, owner: str, id: str) -> Kept | None:
    cursor = db.execute(f"SELECT * FROM documents {ONE}", (owner, id))
    if (values := cursor.fetchone()) is None:
        return None
    # A file of version 1 lacks the last columns until it is first written.
    row = {column[0]: value for column, value in zip(cursor.description, values, strict=True)}
    source = Source(
        json.loads(row["token_ids"]) if row["text"] is None else row["text"],
        row["instructions"],
        json.loads(row["template_args"]),
        bool(row["thinking"]),
        tuple(json.loads(row.get("page_starts", "[]"))),
    )
    file = SourceFile(row["file_path"], row["file_digest"]) if row.get("file_path") else None
    return Kept(Entry(*(row[name] for name in _ENTRY_COLUMNS)), source, file)


def insert(db: Connection, document: Kept) -> None:
    entry, source, file = document
    text = source.text if isinstance(source.text, str) else None
    row = asdict(entry) | {
        "text": text,
        "token_ids": json.dumps(source.text, separators=(",", ":")) if text is None else None,
        "instructions": source.instructions,
        "template_args": json.dumps(source.template_args),
        "thinking": source.thinking,
        "page_starts": json.dumps(source.page_starts),
        "file_path": file and file.path,
        "file_digest": file and file.digest,
    }
    added = db.execute(f"INSERT INTO documents ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
    if text and added.lastrowid and (index := SearchIndex(db, entry.owner)).exists():
        index.add(added.lastrowid, entry.name, text)


def delete(db: Connection, owner: str, id: str) -> None:
    SearchIndex(db, owner).drop()
    db.execute(f"DELETE FROM documents {ONE}", (owner, id))


def note_reading(db: Connection, entry: Entry, prefix_file: str | None) -> None:
    """Writes nothing where nothing is new, so that it works on a full disk too."""
    key, figures = (entry.owner, entry.id), (entry.tokens, entry.ids_check)
    changed = "(tokens, ids_check) IS NOT (?, ?)"
    update = f"UPDATE documents SET (tokens, ids_check) = (?, ?) {ONE} AND {changed}"
    db.execute(update, (*figures, *key, *figures))
    if prefix_file is not None:
        note_prefix_file(db, entry, prefix_file)


def note_prefix_file(db: Connection, entry: Entry, name: str) -> None:
    """Unless the document has gone, or has another text by now."""
    rows = f"SELECT number, ? FROM documents {ONE} AND digest = ?"
    db.execute(
        f"INSERT OR IGNORE INTO prefix_files {rows}", (name, entry.owner, entry.id, entry.digest)
    )


def prefix_files(db: Connection, owner: str, ids: set[str]) -> tuple[set[str], set[str]]:
    """The names of those documents' files, and of all other documents'."""
    own: set[str] = set()
    others: set[str] = set()
    query = "SELECT f.name, owner, id FROM prefix_files AS f JOIN documents ON number = document"
    for name, whose, id in db.execute(query):
        (own if whose == owner and id in ids else others).add(name)
    return own, others
