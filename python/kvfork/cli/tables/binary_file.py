"""A file of rows that a library reads, since it is not text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kvfork._files.remarks import Remarks
from kvfork.cli import terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.text_files import STDIN, can_reread


class BinaryFile(Remarks):
    def __init__(self, path: str, what: str) -> None:
        super().__init__(path, terminal.note, terminal.warn)
        self._what = what
        if path != STDIN:
            Path(path).stat()  # One that is missing is not called damaged.
        if not can_reread(path):
            raise WrongCallError(f"{what} is read from its end, so name a file in place of {path}")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around calls to the library, whose errors for a damaged file are of any class."""
        try:
            yield
        except (MemoryError, PermissionError):
            raise
        except Exception as error:
            raise CommandError(
                f"{self.name} cannot be read as {self._what} ({error}); save it again, with no "
                "password, or give --input-format if it is something else"
            ) from None
