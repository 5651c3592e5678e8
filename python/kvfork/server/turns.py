"""How requests wait for what is scarce, without one owner's queue standing before another's."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

_WATCHFUL_SECONDS = 0.1


@asynccontextmanager
async def turn(own: asyncio.Lock, shared: asyncio.Lock) -> AsyncIterator[Callable[[], object]]:
    """Holds `shared` until the block ends, or any thread calls the function that it is given.

    A lock is granted in order, and only the holder of `own` queues for `shared`. So owners take
    turns, however many requests each has.
    """
    loop, held = asyncio.get_running_loop(), [own]

    def end() -> None:
        while held:
            held.pop().release()

    await own.acquire()
    try:
        await shared.acquire()
        held.append(shared)
        yield lambda: held and loop.call_soon_threadsafe(end)
    finally:
        end()


class WeightedSemaphore:
    """An amount that threads borrow from. One that asks for more than all of it gets all."""

    def __init__(self, total: int) -> None:
        self._total = self._left = total
        self._changed = threading.Condition()

    @contextmanager
    def borrowing(self, amount: int, while_waiting: Callable[[], None]) -> Iterator[None]:
        """`while_waiting` may raise, to give up."""
        amount = min(amount, self._total)
        with self._changed:
            while not self._changed.wait_for(lambda: amount <= self._left, _WATCHFUL_SECONDS):
                while_waiting()
            self._left -= amount
        try:
            yield
        finally:
            with self._changed:
                self._left += amount
                self._changed.notify_all()
