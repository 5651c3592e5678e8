"""Every exception that kvfork raises on purpose. A message names the cause and the way out."""

from typing import Literal

PrefixFault = Literal["unusable", "io", "damaged", "foreign", "newer", "mismatch"]


class Error(Exception):
    """The base of all of kvfork's exceptions."""

    row: int | None = None
    """Which row of a list was at fault, when that row failed the whole call."""

    def __str__(self) -> str:
        message = super().__str__()
        return message if self.row is None else f"Row {self.row}: {message}"


class InputError(Error, ValueError):
    """An argument is wrong. Nothing was computed for it."""


class ContextOverflow(InputError):
    """A row has more tokens than the model has positions."""


class ModelError(Error):
    """The model's files are missing, damaged or unsupported, or its numbers are not finite."""


class OutOfMemory(Error, MemoryError):
    """The work does not fit the memory budget, or the machine."""


class PrefixError(Error):
    """A prefix cannot be saved, loaded or used; `kind` says which way."""

    def __init__(self, message: str, kind: PrefixFault = "unusable") -> None:
        super().__init__(message)
        self.kind = kind


class StoreWarning(UserWarning):
    """Trouble that cost time but no result, such as a store that cannot be written."""


class DeviceWarning(UserWarning):
    """`device="auto"` found a GPU, but the model runs on the processor."""
