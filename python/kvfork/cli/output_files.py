"""The files that commands write, which never fail without their name."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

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


def check_output(flag: str, path: Path, suffixes: Sequence[str]) -> int:
    """Refuses a path that cannot be written. Returns the size of what is there."""
    if path.suffix.lower() not in suffixes:
        raise WrongCallError(f"{flag} {path}: the name must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise CommandError(f"{flag} {path}: there is no folder {path.parent}")
    return path.stat().st_size if path.exists() else 0
