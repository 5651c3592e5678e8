"""Each owner's FTS5 index of passages. It is derived from the documents, and made when needed.

FTS5 keeps a deleted row's words until it merges, and a b-tree keeps stale copies after that. Only
the pages of a dropped table are sure to be wiped. So deleting a document drops the whole index.
"""

from __future__ import annotations

import hashlib
import json
from typing import TYPE_CHECKING, NamedTuple

from kvfork._text.breaks import passages
from kvfork._text.search import FTS5_OPTIONS, any_of, searchable
from kvfork._text.spans import Span

if TYPE_CHECKING:
    from sqlite3 import Connection


class Match(NamedTuple):
    id: str
    digest: str
    span: Span
    score: float


class SearchIndex:
    """No owner's words may sway another's scores, so each has a table."""

    def __init__(self, db: Connection, owner: str) -> None:
        self._db = db
        self._owner = owner
        self._table = f"search_{hashlib.sha256(owner.encode()).hexdigest()[:32]}"

    def exists(self) -> bool:
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return self._db.execute(query, (self._table,)).fetchone() is not None

    def build(self) -> None:
        if self.exists():
            return
        self._db.execute(
            f"CREATE VIRTUAL TABLE {self._table} USING fts5(name, text, {FTS5_OPTIONS})"
        )
        # In the order that they came, which breaks ties. Only numbers are sorted, to save memory.
        own = "SELECT number FROM documents WHERE owner = ? ORDER BY number"
        one = "SELECT name, text FROM documents WHERE number = ? AND text IS NOT NULL"
        for (number,) in self._db.execute(own, (self._owner,)).fetchall():
            for name, text in self._db.execute(one, (number,)):
                self.add(number, name, text)

    def add(self, document: int, name: str | None, text: str) -> None:
        for start, end in passages(text):
            number = self._db.execute(
                "INSERT INTO passages (document, start, end) VALUES (?, ?, ?)",
                (document, start, end),
            ).lastrowid
            self._db.execute(
                f"INSERT INTO {self._table} (rowid, name, text) VALUES (?, ?, ?)",
                (number, searchable(name or ""), searchable(text[start:end])),
            )

    def drop(self) -> None:
        if self.exists():
            self._db.execute(f"DROP TABLE {self._table}")
            own = "SELECT number FROM documents WHERE owner = ?"
            self._db.execute(f"DELETE FROM passages WHERE document IN ({own})", (self._owner,))

    def nbytes(self) -> int:
        query = f"SELECT total(length(block)) FROM {self._table}_data"
        return int(self._db.execute(query).fetchone()[0]) if self.exists() else 0

    def search(self, terms: list[str], count: int, ids: list[str] | None) -> list[Match]:
        """The best first, among the documents with those ids if any are given."""
        # The + keeps SQLite from running the search once for each of those passages.
        among = """AND +rowid IN (
            SELECT passages.number FROM passages JOIN documents ON documents.number = document
            WHERE owner = :owner AND id IN (SELECT value FROM json_each(:ids))
        )"""
        query = f"""SELECT id, digest, start, end, score FROM (
                SELECT rowid AS found, -bm25({self._table}) AS score FROM {self._table}
                WHERE {self._table} MATCH :terms {among * (ids is not None)}
                ORDER BY score DESC, rowid LIMIT :count
            ) JOIN passages ON passages.number = found JOIN documents ON documents.number = document
            ORDER BY score DESC, found"""
        values = {"terms": any_of(terms), "owner": self._owner, "ids": json.dumps(ids)}
        rows = self._db.execute(query, values | {"count": count})
        return [Match(id, digest, (start, end), score) for id, digest, start, end, score in rows]
