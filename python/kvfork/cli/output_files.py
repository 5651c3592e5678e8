"""The files that commands write: never over an input, and never failing without their name."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.text_files import STDIN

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


def check_output(flag: str, path: Path, suffixes: Sequence[str], inputs: Sequence[str]) -> int:
    """Refuses a path that must not be written. Returns the size of what is there."""
    if path.suffix.lower() not in suffixes:
        raise WrongCallError(f"{flag} {path}: the name must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise CommandError(f"{flag} {path}: there is no folder {path.parent}")
    if not path.exists():
        return 0
    status = path.stat()
    if any(_is_same_file(status, each) for each in inputs):
        raise WrongCallError(f"{flag} {path} is also an input: choose another name")
    return status.st_size


def _is_same_file(status: os.stat_result, path: str) -> bool:
    try:
        return os.path.samestat(status, os.fstat(0) if path == STDIN else Path(path).stat())
    except OSError:
        return False
