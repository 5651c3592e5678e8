"""Closes connections that bring no request, which uvicorn would keep for ever."""

import asyncio
import math
import resource
import time
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from kvfork.server.errors import log
from kvfork.server.limits import MAX_IDLE_SECONDS, MAX_SILENT_SECONDS, SPARE_FILES

ACCEPTED_AT_ONCE = 8
"""A connection is counted a few turns of the event loop after it takes its file."""

_QUIET_SECONDS = 60


class Waiting:
    """The connections that owe a request's headers, the oldest first."""

    def __init__(self, stall_seconds: float) -> None:
        self.seconds = min(stall_seconds, MAX_SILENT_SECONDS)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most_connections = max(files - SPARE_FILES, files // 2)
        self._timers: dict[asyncio.Transport, asyncio.TimerHandle] = {}
        self._logged = -math.inf

    def add(self, transport: asyncio.Transport, seconds: float) -> None:
        self.discard(transport)
        loop = asyncio.get_running_loop()
        self._timers[transport] = loop.call_later(seconds, self._time_out, transport)

    def discard(self, transport: asyncio.Transport) -> None:
        if (timer := self._timers.pop(transport, None)) is not None:
            timer.cancel()

    def make_room(self, connections: int) -> None:
        if connections > self._most_connections:
            oldest = next(iter(self._timers))
            self.discard(oldest)
            oldest.abort()
            self._log()

    def _time_out(self, transport: asyncio.Transport) -> None:
        if not transport.is_closing():
            transport.close()  # It first sends what is left of the last reply.
            self._log()

    def _log(self) -> None:
        if time.monotonic() - self._logged > _QUIET_SECONDS:
            log.warning(
                "Closing connections that send no request: after %g seconds, or sooner when over "
                "%d are open (see ulimit -n)",
                self.seconds,
                self._most_connections,
            )
        self._logged = time.monotonic()


def protocol(stall_seconds: float) -> type[H11Protocol]:
    """For uvicorn's `http`."""
    waiting = Waiting(stall_seconds)

    class Connection(H11Protocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            waiting.add(transport, waiting.seconds)
            waiting.make_room(len(self.connections))

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self.cycle is not None and not self.cycle.response_complete:
                waiting.discard(self.transport)

        def on_response_complete(self) -> None:
            super().on_response_complete()
            # uvicorn's own timer for an idle connection ends with the next byte.
            if self.cycle.response_complete and self in self.connections:
                waiting.add(self.transport, MAX_IDLE_SECONDS + waiting.seconds)

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            waiting.discard(self.transport)

    return Connection
