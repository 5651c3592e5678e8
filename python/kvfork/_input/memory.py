"""Refuses work that free memory cannot hold, before any of it is done."""

from kvfork import _native
from kvfork.errors import OutOfMemory

# Asking the system costs more than a small call does.
_NEGLIGIBLE_BYTES = 32_000_000

ALTERNATIVE_BYTES = 100
"""What an (id, log-probability) pair takes in Python."""


def check_room(what: str, nbytes: int, way_out: str) -> int:
    """Returns the bytes that are free."""
    if nbytes > (free := _native.free_memory()):
        raise OutOfMemory(f"{what} take {_size(nbytes)}, but {_size(free)} is free; {way_out}")
    return free


class Reservation:
    """Adds up what one call's rows will take, as a setting may multiply them far past its input."""

    def __init__(self) -> None:
        self._taken = 0
        self._room = _NEGLIGIBLE_BYTES

    def take(self, what: str, nbytes: int, way_out: str) -> None:
        if (needed := self._taken + nbytes) > self._room:
            self._room = check_room(what, needed, way_out)
        self._taken = needed


def _size(nbytes: int) -> str:
    return f"{nbytes / 1e9:,.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:.1f} MB"
