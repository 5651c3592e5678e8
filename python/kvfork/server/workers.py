"""The threads for what computes or blocks, be it the server's or the library's."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import ParamSpec, TypeVar

from kvfork.server.limits import THREADS

P = ParamSpec("P")
T = TypeVar("T")

_own_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("own_pool", default=None)


class Workers(ThreadPoolExecutor):
    """The event loop's default executor. Each owner's jobs have threads of their own in it."""

    def __init__(self) -> None:
        super().__init__(THREADS, "kvfork-worker")
        self._pools: dict[str, ThreadPoolExecutor] = {}

    @contextmanager
    def working_for(self, owner: str) -> Iterator[None]:
        """Within the calling task."""
        if owner not in self._pools:
            self._pools[owner] = ThreadPoolExecutor(THREADS, "kvfork-worker")
        token = _own_pool.set(self._pools[owner])
        try:
            yield
        finally:
            _own_pool.reset(token)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        pool = _own_pool.get()
        return pool.submit(fn, *args, **kwargs) if pool else super().submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool in self._pools.values():
            pool.shutdown(wait, cancel_futures=cancel_futures)
        super().shutdown(wait, cancel_futures=cancel_futures)


async def in_thread(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """The work is always done. A cancelled task waits for it, and so keeps its turn till then."""
    future = asyncio.get_running_loop().run_in_executor(None, partial(work, *args, **kwargs))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        future.exception()  # Or asyncio would log it, and it may quote a prompt.
        raise
    finally:
        del future  # Its exception leads back to this frame, and the circle would pin documents.
