"""Runs the readers in processes of their own, which are kept for the next file.

A file can make any reader loop, swell or crash. There it meets one limit on time and one on
memory, and costs the program nothing else. PDFium could not share a process between threads anyway.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from kvfork._files import limits
from kvfork._files.formats import File, Reading
from kvfork.errors import InputError

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; import kvfork._files.worker as w; w.serve()"
_LIGHT_SECONDS = 5  # A worker that took longer is ended, to give back the memory that it took.


def _import_path() -> list[str]:
    """This process's own, but for the current folder, which may be that of the user's documents."""
    home = Path(__file__).parents[2]
    return [each for each in sys.path if not _is_current(each) or _is_current(home)]


def _is_current(folder: str | Path) -> bool:
    with suppress(OSError):
        return Path(folder).samefile(".")
    return False


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *_import_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Each of NumPy's threads would count against the limit on memory.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the program to act on.
        )

    def read(self, file: File) -> Reading | InputError:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests
        assert replies
        pickle.dump((file, limits.MAX_READER_SECONDS, limits.MAX_READER_BYTES), requests)
        requests.flush()
        reply: Reading | InputError = pickle.load(replies)
        return reply

    def end(self) -> int:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()
        return self.process.wait()


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.turns = threading.Semaphore(limits.MAX_READERS)
        self.idle: list[_Worker] = []

    def take(self) -> _Worker:
        with suppress(IndexError):
            while (worker := self.idle.pop()).process.poll() is not None:
                worker.end()
            return worker
        return _Worker()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().end()


_pool = _Pool()
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.reset)


def read(file: File) -> Reading:
    with _pool.turns:
        worker, start = _pool.take(), time.monotonic()
        try:
            reply = worker.read(file)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise _ended(file, worker.end()) from None
        except BaseException:
            worker.end()
            raise
        if time.monotonic() - start < _LIGHT_SECONDS:
            _pool.idle.append(worker)
        else:
            worker.end()
    if isinstance(reply, InputError):
        raise reply
    return reply


def _ended(file: File, status: int) -> InputError:
    if status == 1:  # Python's own, for a failed import.
        return InputError(
            f"{file.label} was not read, as {sys.executable} could not start kvfork's reader: "
            "install kvfork again"
        )
    if status == -signal.SIGPROF:
        cause = f"takes more than {limits.MAX_READER_SECONDS:,} seconds to read"
    else:
        cause = f"is damaged, or needs more than {limits.MAX_READER_BYTES:,} bytes of memory"
    return InputError(f"{file.label} {cause}: save it afresh, in parts if it is large")
