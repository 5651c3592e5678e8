"""The catalogue's SQLite file. docs/prefix-files.md specifies it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

from kvfork.errors import Error

if TYPE_CHECKING:
    from sqlite3 import Connection

FILE_NAME = "catalogue.sqlite"
PAGE_BYTES = 1024

_VERSION = 2
_APPLICATION_ID = b"kvfk"
_APPLICATION_ID_AT = 68
_BUSY_SECONDS = 60

# A write-ahead log would keep deleted text. The default journal goes with its transaction, and
# EXTRA flushes that too.
_SETTINGS = """
    PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = ON;
    PRAGMA temp_store = MEMORY;
"""
_SETTINGS_OF_A_NEW_FILE = f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL;"

# secure_delete misses the stale copies that SQLite leaves in a b-tree's pages as it rebalances
# them. A page of padding puts every later column in overflow pages, which it does wipe.
_SCHEMA = [
    f"""CREATE TABLE documents (
        number INTEGER PRIMARY KEY,
        owner TEXT NOT NULL,
        id TEXT NOT NULL,
        created INTEGER NOT NULL,
        tokens INTEGER NOT NULL,
        nbytes INTEGER NOT NULL,
        padding BLOB NOT NULL DEFAULT (zeroblob({PAGE_BYTES})),
        name TEXT,
        digest TEXT NOT NULL,
        preview TEXT NOT NULL,
        ids_check INTEGER,
        thinking INTEGER NOT NULL,
        template_args TEXT NOT NULL,
        instructions TEXT,
        token_ids TEXT,
        text TEXT,
        UNIQUE (owner, id)
    )""",
    """CREATE TABLE prefix_files (
        document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
        name TEXT NOT NULL,
        PRIMARY KEY (document, name)
    ) WITHOUT ROWID""",
    f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID, 'big')}",
]
_SINCE_VERSION_1 = [
    "ALTER TABLE documents ADD page_starts TEXT NOT NULL DEFAULT '[]'",
    "ALTER TABLE documents ADD file_path BLOB",
    "ALTER TABLE documents ADD file_digest TEXT",
    """CREATE TABLE passages (
        number INTEGER PRIMARY KEY,
        document INTEGER NOT NULL,
        start INTEGER NOT NULL,
        end INTEGER NOT NULL
    )""",
    "CREATE INDEX passages_by_document ON passages (document)",
    "CREATE TABLE stores (folder BLOB PRIMARY KEY) WITHOUT ROWID",
    f"PRAGMA user_version = {_VERSION}",
]


class CatalogueError(Error):
    """The catalogue cannot be used. Nothing in it has changed."""


class NoRoom(CatalogueError):
    """A change cannot be put on the disk."""


class Database:
    """Safe on any thread. No file stays open, so another process may change or delete it."""

    def __init__(self, path: Path | None) -> None:
        """Without a path it is in memory."""
        self.path = path
        self._lock = threading.Lock()  # SQLite's own waiting is by polling, in no order.
        with _stopping:
            _locks.add(self._lock)
        self._in_memory = None if path else _connect(":memory:")

    def reading(self) -> AbstractContextManager[Connection]:
        """A file that is missing reads as empty, and is not made."""
        return self._transaction(write=False)

    def writing(self) -> AbstractContextManager[Connection]:
        """All or nothing, and on the disk when the block has ended."""
        return self._transaction(write=True)

    def nbytes(self) -> int:
        with suppress(FileNotFoundError):
            return self.path.stat().st_size if self.path else 0
        return 0

    def erase(self) -> None:
        """Deletes the file, which takes no room and works on a damaged one too."""
        if self.path is None:
            return
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            header = file.read(_APPLICATION_ID_AT + len(_APPLICATION_ID))
            if header and header[_APPLICATION_ID_AT:] != _APPLICATION_ID:
                raise self._foreign()
            self.path.unlink()
        Path(f"{self.path}-journal").unlink(missing_ok=True)

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Connection]:
        import sqlite3

        try:
            with self._lock, ExitStack() as stack:
                connection = self._in_memory or stack.enter_context(closing(self._open(write)))
                stack.enter_context(connection)  # Commits, or rolls back.
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._check_format(connection, write)
                yield connection
        except (OSError, sqlite3.OperationalError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            if write:
                way_out = "free some of its disk, and check the folder's permissions"
                raise NoRoom(f"cannot write to {self.path}: {reason}; {way_out}") from None
            message = f"cannot read {self.path}: {reason}; check its permissions"
            raise CatalogueError(message) from None
        except sqlite3.DatabaseError as error:
            is_foreign = "not a database" in str(error)
            raise (self._foreign() if is_foreign else self.damaged(str(error))) from None

    def damaged(self, reason: str) -> CatalogueError:
        return CatalogueError(
            f"{self.path} is damaged: {reason}; put a backup in its place, or move it away to "
            "start with no documents"
        )

    def _open(self, write: bool) -> Connection:
        assert self.path is not None
        if write:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # SQLite would let every user read it.
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        if self.nbytes() == 1:  # SQLite would take it for empty.
            raise self._foreign()
        is_new = self.nbytes() == 0
        if is_new and not write:
            return _connect(":memory:")
        connection = _connect(f"{self.path.absolute().as_uri()}?mode=rw")
        if is_new:
            connection.executescript(_SETTINGS_OF_A_NEW_FILE)
        return connection

    def _check_format(self, connection: Connection, write: bool) -> None:
        application_id, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application_id or tables):
            for statement in _SCHEMA + _SINCE_VERSION_1:
                connection.execute(statement)
        elif application_id != int.from_bytes(_APPLICATION_ID, "big"):
            raise self._foreign()
        elif version > _VERSION:
            raise CatalogueError(
                f"{self.path} was written by a newer kvfork: it has version {version}, and this "
                f"release reads {_VERSION}; upgrade kvfork"
            )
        elif version == 1 and write:
            for statement in _SINCE_VERSION_1:
                connection.execute(statement)

    def _foreign(self) -> CatalogueError:
        return CatalogueError(f"{self.path} is not kvfork's; move it away, or use another place")


def _stop_transactions() -> None:
    _stopping.acquire()
    _held.extend(_locks)
    for lock in _held:
        lock.acquire()


def _allow_transactions() -> None:
    while _held:
        _held.pop().release()
    _stopping.release()


@contextmanager
def between_transactions() -> Iterator[None]:
    """For opening files that may be catalogues: closing one drops the process's locks on it."""
    _stop_transactions()
    try:
        yield
    finally:
        _allow_transactions()


_stopping = threading.Lock()
_locks: WeakSet[threading.Lock] = WeakSet()
_held: list[threading.Lock] = []
# A child could neither end another thread's transaction, nor wait for it.
os.register_at_fork(
    before=_stop_transactions,
    after_in_parent=_allow_transactions,
    after_in_child=_allow_transactions,
)


def _connect(uri: str) -> Connection:
    import sqlite3  # Here, as some builds of Python lack it, and most calls do without.

    connection = sqlite3.connect(
        uri, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    try:
        connection.executescript(_SETTINGS)
    except sqlite3.Error:
        connection.close()
        raise
    return connection
