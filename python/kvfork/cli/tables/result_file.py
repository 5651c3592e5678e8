"""A file of results that grows at its end, and whose failed rows can be replaced in their place."""

import fcntl
import io
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from kvfork.cli.failures import CommandError
from kvfork.cli.output_files import OutputFile, replacing
from kvfork.cli.tables.rows import Row

WAY_OUT = "make room, and go on with --resume"
# A replacement copies the whole file, so they are gathered. A kill loses this much work at most.
_GATHER_SECONDS = 60
_CHUNK_BYTES = 1 << 20


class ResultFile:
    """Nothing that the file holds is lost before there is something to put in its place."""

    def __init__(self, path: Path, known_as: Path) -> None:
        self._path, self._known_as = path, known_as
        self.stream = _open_locked(path, known_as)
        self.has_changed = False
        self._cut: tuple[int, bytes] | None = None
        self._replacements: list[tuple[int, int, bytes]] = []
        self._growth = 0  # By the replacements that are in the file.
        self._rewritten_at = time.monotonic()

    def recall(self, row: Row) -> None:
        """Is given the rows that the file already holds, in order from the first."""

    def go_on_from(self, size: int, header: bytes) -> None:
        """Whatever follows the first `size` bytes goes, at the first write."""
        ends_line = size and os.pread(self.stream.fileno(), 1, size - 1) == b"\n"
        self._cut = size, b"" if ends_line else b"\n" if size else header

    def append(self, data: bytes) -> None:
        self.settle()
        self._make_cut()
        self.stream.write(data)
        self.stream.flush()

    def replace(self, start: int, end: int, data: bytes) -> None:
        """The bytes are counted as in the file that was opened, and come in rising order."""
        start, end = start + self._growth, end + self._growth
        old = os.pread(self.stream.fileno(), end - start, start)
        if old.removesuffix(b"\n") != data.removesuffix(b"\n"):
            self._make_cut()
            self._replacements.append((start, end + (not old.endswith(b"\n")), data))
        if time.monotonic() - self._rewritten_at > _GATHER_SECONDS:
            self.settle()

    def settle(self) -> None:
        """Makes the replacements in a copy, so that a kill leaves the old file or the new."""
        replacements, self._replacements = self._replacements, []
        if not replacements:
            return
        with replacing(self._path, WAY_OUT) as new:
            self.stream.seek(0)
            for start, end, data in replacements:
                _copy(self.stream, new, start - self.stream.tell())
                new.write(data)
                self.stream.seek(end)
            shutil.copyfileobj(self.stream, new)
        old, self.stream = self.stream, _open_locked(self._path, self._known_as)
        old.close()
        self._growth += sum(len(data) - (end - start) for start, end, data in replacements)
        self._rewritten_at = time.monotonic()

    def finish(self) -> None:
        self.append(b"")
        os.fsync(self.stream.fileno())

    def close(self) -> None:
        try:
            self.settle()
        finally:
            self.stream.close()

    def _make_cut(self) -> None:
        if self._cut is not None:
            (size, opening), self._cut = self._cut, None
            self.has_changed = True
            self.stream.truncate(size)
            self.stream.seek(size)
            self.stream.write(opening)
            self.stream.flush()


def _copy(source: IO[bytes], target: IO[bytes], count: int) -> None:
    for done in range(0, count, _CHUNK_BYTES):
        target.write(source.read(min(_CHUNK_BYTES, count - done)))


def _open_locked(path: Path, known_as: Path) -> io.BufferedRandom:
    """Two runs that resumed one file would double its rows. The lock ends with the process."""
    raw = OutputFile(path, "a+", WAY_OUT)
    raw.name = str(known_as)
    with suppress(OSError):  # Some network file systems have no locks.
        try:
            fcntl.flock(raw, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raw.close()
            raise CommandError(
                f"another run is writing {known_as}: wait for it, or stop it"
            ) from None
    return io.BufferedRandom(raw)
