"""Runs many rows at once, and hands back each one's result, or its error, in order.

Each row is one call on a thread of its own. The model gathers the calls of all threads into shared
steps, so a row that ends makes room for the next at once: no batch waits for its longest row.
"""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import TypeVar

from kvfork.errors import Error

Row = TypeVar("Row")
Result = TypeVar("Result")

# How far the work may run ahead of a slow row, for each row in flight. It bounds the memory.
LEAD = 32
MAX_BATCH_SIZE = 1024  # Each row in flight is a thread.


def attempt(work: Callable[[Row], Result], row: Row) -> Result | Error:
    try:
        return work(row)
    except Error as error:
        return error.with_traceback(None)  # Frames would keep the row's prefixes held.


def run(
    work: Callable[[Row], Result], rows: Iterable[Row], batch_size: int
) -> Generator[tuple[Row, Result | Error], None, None]:
    """Reads `rows` lazily. What that raises is raised after the results that precede it.

    Closing the generator starts no more calls, and does not wait for those in flight.
    """
    threads = ThreadPoolExecutor(batch_size)
    started: SimpleQueue[tuple[Row, Future[Result | Error]] | Exception | None] = SimpleQueue()
    room = Semaphore(LEAD * batch_size)
    # One row in reserve for each thread, which then never waits for the reader.
    unfinished = Semaphore(2 * batch_size)

    def feed() -> None:
        try:
            for row in rows:
                room.acquire()
                unfinished.acquire()
                future = threads.submit(attempt, work, row)
                future.add_done_callback(lambda _: unfinished.release())
                started.put((row, future))
            started.put(None)
        except Exception as error:
            started.put(error)

    # On a thread, because a pipe's writer may want a result before it sends the next row.
    Thread(target=feed, daemon=True).start()
    try:
        while entry := started.get():
            if isinstance(entry, Exception):
                raise entry
            row, future = entry
            yield row, future.result()
            room.release()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        room.release()  # The feeder wakes, finds the threads shut down and ends.
