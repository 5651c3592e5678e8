"""The process that `workers` starts: reads each file that it is sent, until its input ends."""

import fcntl
import os
import pickle
import resource
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from kvfork._files import readers
from kvfork._files.formats import File, Reading
from kvfork.errors import InputError


def serve() -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for a reply.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the document.
    sys.setrecursionlimit(5000)  # Pages that never close their tags are deep.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    try:
        while requests.peek():
            with _ending_with_reader(replies.fileno()):
                reply = _reply(*pickle.load(requests))
            pickle.dump(reply, replies)
            replies.flush()
    except BaseException:  # Memory ran out, or a library panicked.
        os._exit(2)


@contextmanager
def _ending_with_reader(pipe: int) -> Iterator[None]:
    """SIGIO ends this process if the program is killed, even while a library holds the GIL."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([pipe], [], [], 0)[0]:
        raise BrokenPipeError  # It has gone already.
    yield
    fcntl.fcntl(pipe, fcntl.F_SETFL, 0)  # Reading the reply would send it too.


def _reply(file: File, seconds: float, memory: int) -> Reading | InputError:
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    soft = memory if hard == resource.RLIM_INFINITY else min(memory, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
    # Processor time, so that a busy machine refuses nothing. The signal ends the process.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return readers.read(file)
    except InputError as error:
        return error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
