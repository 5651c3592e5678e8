"""Runs many rows at once, and hands their results back in order.

Each row is one call on a thread of its own. The model gathers the calls of all threads into shared
steps, so a row that ends makes room for the next at once: no batch waits for its longest row.
"""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# How far the work may run ahead of a slow row, for each row in flight. It bounds the memory.
LEAD = 32


def map_in_order(
    work: Callable[[Item], Result], items: Iterable[Item], at_once: int
) -> Generator[tuple[Item, Result], None, None]:
    """Like `map`, and lazy. What `items` raises is raised after the results that precede it.

    Closing the generator starts no more calls, and does not wait for those in flight.
    """
    pool = ThreadPoolExecutor(at_once)
    started: SimpleQueue[tuple[Item, Future[Result]] | Exception | None] = SimpleQueue()
    room = Semaphore(LEAD * at_once)
    # One item in reserve for each thread, which then never waits for the reader.
    unfinished = Semaphore(2 * at_once)

    def feed() -> None:
        try:
            for item in items:
                room.acquire()
                unfinished.acquire()
                future = pool.submit(work, item)
                future.add_done_callback(lambda _: unfinished.release())
                started.put((item, future))
            started.put(None)
        except Exception as error:
            started.put(error)

    # On a thread, because a pipe's writer may want a result before it sends the next row.
    Thread(target=feed, daemon=True).start()
    try:
        while entry := started.get():
            if isinstance(entry, Exception):
                raise entry
            item, future = entry
            yield item, future.result()
            room.release()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        room.release()  # The feeder wakes, finds the pool shut and ends.
