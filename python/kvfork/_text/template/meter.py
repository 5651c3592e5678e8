"""Counts the time and memory of one rendering, and stops it at their limits."""

import sys
import time
from collections.abc import Iterable, Mapping, MappingView
from contextvars import ContextVar
from itertools import chain
from types import MethodType
from typing import Any, NamedTuple, TypeVar

from jinja2.runtime import LoopContext
from jinja2.utils import Cycler, Namespace

from kvfork._input import limits

T = TypeVar("T")

_PLAIN = frozenset([str, int, float, bool, type(None)])
_CONTAINERS = (list, tuple, dict, set, frozenset, MappingView, Mapping)
# Through these a template reaches other values, whose size is unknown or may yet change. Each
# counts as a share of the room, so that a value can hold only a few.
_HANDLES = (Namespace, Cycler, LoopContext, MethodType)
_HANDLES_IN_A_VALUE = 16
_SMALL_BYTES = 2048  # A value of up to this size is charged for good, and not followed.
_ENTRY_BYTES = 200
_BYTES_PER_CHARACTER = 4


class Overrun(Exception):
    """Its message goes on from "the template". Jinja catches no exception of this class."""


class Unbounded(Exception):
    """The template does what has no estimate, whatever the chat. Its message goes on likewise."""


class _Entry(NamedTuple):
    value: object
    size: int
    depth: int
    charged: int


class Meter:
    """A value's size counts each part as often as it appears, as printing or comparing it would.

    No value may be larger than the room, so no operation that is linear in it takes long.
    """

    def __init__(self, variables: dict[str, Any]) -> None:
        self._entries: dict[int, _Entry] = {}  # By id: the containers and the large strings.
        self._charged = self._room = self._call_depth = 0
        given = sum(map(self.size, variables.values()))
        self._room = limits.TEMPLATE_ROOM_BYTES + limits.TEMPLATE_ROOM_PER_INPUT * given
        self._most_charged = self._charged + limits.TEMPLATE_ROOMS_IN_ALL * self._room
        self._deadline = time.thread_time() + limits.MAX_TEMPLATE_SECONDS
        self._next_look = time.monotonic() + limits.MAX_TEMPLATE_SECONDS

    def tick(self) -> None:
        # Only processor time counts, so that a busy machine changes nothing. It is slow to read.
        if time.monotonic() > self._next_look:
            left = self._deadline - time.thread_time()
            if left <= 0:
                raise Overrun(f"ran for more than {limits.MAX_TEMPLATE_SECONDS} seconds")
            self._next_look = time.monotonic() + left

    def made(self, value: T) -> T:
        """Accounts for a value that may be new."""
        self.tick()
        size = self.size(value)
        self._check_room(size)
        if id(value) not in self._entries and not isinstance(value, _HANDLES):
            self._charged += size
            if size > _SMALL_BYTES:
                self._entries[id(value)] = _Entry(value, size, 0, size)
        self.afford(0)
        return value

    def made_with_parts(self, value: T) -> T:
        """For a result such as `split`'s. Its parts may outlive it, so it is charged for good."""
        is_new = id(value) not in self._entries
        self.made(value)
        if is_new and (entry := self._entries.get(id(value))) is not None and entry.depth:
            self._entries[id(value)] = entry._replace(charged=_ENTRY_BYTES)
        return value

    def afford(self, characters: float) -> None:
        """Comes before an operation that may make, or go through, that many."""
        most = self._most_charged - _BYTES_PER_CHARACTER * characters
        if self._charged > most:
            self._refund_dropped()
        if self._charged > most:
            raise Overrun(f"asked for more than {self._most_charged:,} bytes at once")

    def fit_together(self, values: Iterable[object]) -> None:
        self._check_room(sum(map(self.size, values)))

    def gather(self, items: Iterable[T]) -> list[T]:
        gathered, size = [], 0
        for item in items:
            gathered.append(self.made(item))
            size += self.size(item)
            self._check_room(size)
        return self.made(gathered)

    def join(self, texts: Iterable[str]) -> str:
        gathered, length = [], 0
        for text in texts:
            self.tick()
            gathered.append(text)
            length += len(text)
            self._check_room(length)
        return self.made("".join(gathered))

    def enter_call(self) -> None:
        self._call_depth += 1
        if self._call_depth > limits.MAX_TEMPLATE_CALL_DEPTH:
            raise Overrun(f"nested its calls more than {limits.MAX_TEMPLATE_CALL_DEPTH} deep")

    def leave_call(self) -> None:
        self._call_depth -= 1

    def size(self, value: object) -> int:
        return sys.getsizeof(value) if type(value) in _PLAIN else self._measure(value)[0]

    def reach(self, value: object) -> int:
        """The size of the largest value that a path of attributes from this one may lead to."""
        return min(_HANDLES_IN_A_VALUE * self.size(value), self._room)

    def _measure(self, value: object) -> tuple[int, int]:
        """Its size and its depth. Templates cannot change a container, so each is walked once."""
        if (entry := self._entries.get(id(value))) is not None:
            return entry.size, entry.depth
        if isinstance(value, _HANDLES):
            return self._room // _HANDLES_IN_A_VALUE, 0
        if not isinstance(value, _CONTAINERS):
            return sys.getsizeof(value), 0

        own, inner, depth = sys.getsizeof(value), 0, 1
        parts: Any = chain(value, value.values()) if isinstance(value, Mapping) else value
        for part in parts:
            if type(part) in _PLAIN or isinstance(part, str):
                own += sys.getsizeof(part)
            else:
                part_size, part_depth = self._measure(part)
                inner, depth = inner + part_size, max(depth, part_depth + 1)
        if depth > limits.MAX_TEMPLATE_DATA_DEPTH:  # Python hashes a tuple on the machine's stack.
            raise Overrun(f"nested its data more than {limits.MAX_TEMPLATE_DATA_DEPTH} deep")
        self._charged += own + _ENTRY_BYTES
        self._entries[id(value)] = _Entry(value, own + inner, depth, own + _ENTRY_BYTES)
        return own + inner, depth

    def _refund_dropped(self) -> None:
        """Some templates add each message to a text, and so make many but keep only the last.

        A container comes after its parts, so going backwards lets go of both in one pass.
        """
        probe = _Entry(object(), 0, 0, 0)
        unheld = sys.getrefcount(probe.value)
        for key in reversed(list(self._entries)):
            if sys.getrefcount(self._entries[key].value) == unheld:
                self._charged -= self._entries.pop(key).charged

    def _check_room(self, size: int) -> None:
        if size > self._room:
            raise Overrun(f"made a value of more than {self._room:,} bytes")


current_meter: ContextVar[Meter] = ContextVar("current_meter")
"""Jinja gives filters and operators no way to carry it."""
