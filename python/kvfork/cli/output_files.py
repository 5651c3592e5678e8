"""The files that commands write, which never fail without their name."""

import io
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import IO, TYPE_CHECKING

from kvfork.cli.failures import CommandError, WrongCallError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class OutputFile(io.FileIO):
    """Unbuffered. The system's own error for a full disk names no file."""

    def __init__(self, path: Path, mode: str, way_out: str) -> None:
        super().__init__(str(path), mode)
        self._way_out = way_out

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            message = f"cannot write {self.name}: {error.strerror}; {self._way_out}"
            raise CommandError(message) from None


@contextmanager
def replacing(path: Path, way_out: str) -> Iterator[IO[bytes]]:
    """Takes a file's new contents, so that a kill leaves the old file or the new."""
    target = path.resolve()
    draft = target.with_name(f".kvfork-{token_hex(8)}")
    try:
        raw = OutputFile(draft, "x", way_out)
        raw.name = str(path)
        with io.BufferedWriter(raw) as new:
            if target.exists():
                shutil.copymode(target, draft)
            yield new
            new.flush()
            os.fsync(new.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_output(flag: str, path: Path, suffixes: Sequence[str]) -> int:
    """Refuses a path that cannot be written. Returns the size of what is there."""
    if path.suffix.lower() not in suffixes:
        endings = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise WrongCallError(f"{flag} {path}: the name must end in {endings}")
    if not path.parent.is_dir():
        raise CommandError(f"{flag} {path}: there is no folder {path.parent}")
    return size_of(path)


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
