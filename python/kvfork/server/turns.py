"""How requests wait for what is scarce, without one owner's queue standing before another's."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


@asynccontextmanager
async def turn(*locks: asyncio.Lock) -> AsyncIterator[Callable[[], object]]:
    """Holds the locks until the block ends, or any thread calls the function that it is given.

    A lock is granted in order, and only the holder of one queues for the next. So with an owner's
    own lock before a shared one, owners take turns, however many requests each has.
    """
    loop = asyncio.get_running_loop()
    held: list[asyncio.Lock] = []

    def end() -> None:
        while held:
            held.pop().release()

    try:
        for lock in locks:
            await lock.acquire()
            held.append(lock)
        yield lambda: held and loop.call_soon_threadsafe(end)
    finally:
        end()


class WeightedSemaphore:
    """An amount that tasks borrow from. One that asks for more than all of it gets all."""

    def __init__(self, total: int) -> None:
        self._total = self._left = total
        self._returned = asyncio.Event()

    @asynccontextmanager
    async def borrowing(
        self, amount: int, before_waiting: Callable[[], object] = lambda: None
    ) -> AsyncIterator[None]:
        amount = min(amount, self._total)
        while amount > self._left:
            before_waiting()
            self._returned.clear()
            await self._returned.wait()
        self._left -= amount
        try:
            yield
        finally:
            self._left += amount
            self._returned.set()
