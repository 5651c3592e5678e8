"""Runs a call's `Work` under asyncio.

Each stretch between two waits computes or touches files, so it runs on the loop's default
executor. A wait takes no thread: the engine writes to a pipe that the loop watches.
"""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from contextvars import copy_context
from typing import Any, TypeVar

from kvfork._runtime.work import Streaming, Wait, Work

T = TypeVar("T")


async def run(start: Callable[[], Work[Any]]) -> Any:
    def ending_with_result() -> Generator[Any, None, None]:
        yield (yield from start())

    async with aclosing(_items(ending_with_result())) as items:
        (result,) = [item async for item in items]
    return _items(result.items) if isinstance(result, Streaming) else result


async def _items(generator: Generator[Any, None, None]) -> AsyncGenerator[Any, None]:
    """All that it yields but its waits."""
    items: list[Any] = []
    running, has_ended = threading.Lock(), False

    def advance() -> Wait | None:
        with running:
            for item in generator:
                if isinstance(item, Wait):
                    return item
                items.append(item)
        return None

    def close() -> None:
        with running:  # A stretch that was cancelled goes on to its end.
            generator.close()
            items.clear()  # The traceback keeps this frame, and a result may hold a prefix.

    try:
        while not has_ended:
            try:
                wait = await _in_thread(advance)
            except Exception:
                for item in items:
                    yield item
                raise
            has_ended = wait is None
            for item in items:
                yield item
            items.clear()
            if wait and not wait.is_over():
                await _Listener.until_over(wait)
    finally:
        if not has_ended:
            await asyncio.shield(_in_thread(close))


def _in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """A plain future, unlike a task, outlasts the cancellations that end `asyncio.run`."""
    return asyncio.get_running_loop().run_in_executor(None, copy_context().run, work)


class _Listener:
    """An event loop's one pipe, which lasts as long as any call there is waiting."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._waits: dict[asyncio.Future[None], Wait] = {}
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)
        loop.add_reader(self._read_end, self._wake)

    @classmethod
    async def until_over(cls, wait: Wait) -> None:
        assert wait.model is not None
        loop = asyncio.get_running_loop()
        self = _listeners[loop] = _listeners.get(loop) or cls(loop)
        over = loop.create_future()
        self._waits[over] = wait
        try:
            wait.model.add_listener(self._write_end)
            self._check(over)  # It may have ended before the engine knew of the pipe.
            await over
        finally:
            wait.model.remove_listener(self._write_end)
            del self._waits[over]
            if not self._waits:
                del _listeners[loop]
                loop.remove_reader(self._read_end)
                os.close(self._read_end)
                os.close(self._write_end)

    def _wake(self) -> None:
        os.read(self._read_end, 65_536)
        for over in self._waits:
            self._check(over)

    def _check(self, over: asyncio.Future[None]) -> None:
        try:
            if not over.done() and self._waits[over].is_over():
                over.set_result(None)
        except Exception as error:
            over.set_exception(error)


_listeners: dict[asyncio.AbstractEventLoop, _Listener] = {}
