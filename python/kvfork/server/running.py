"""The listening socket, and the server's life on it."""

import asyncio
import socket

import uvicorn

import kvfork
from kvfork.server import connections
from kvfork.server.access import Access
from kvfork.server.app import create_app
from kvfork.server.defaults import Defaults
from kvfork.server.errors import log
from kvfork.server.limits import MAX_IDLE_SECONDS, Limits
from kvfork.server.workers import Workers

_BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    # Connections inherit it. Without it, a token could wait for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Uvicorn(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """asyncio takes one number for how many connections may wait, and how many it accepts."""
        await super().startup(sockets)
        for listener in sockets or []:
            listener.listen(_BACKLOG)


class Server:
    def __init__(
        self,
        model: kvfork.Model,
        listener: socket.socket,
        *,
        name: str,
        access: Access,
        limits: Limits,
        defaults: Defaults | None = None,
    ) -> None:
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._listener = listener
        self._workers = Workers()
        self._app = create_app(model, name, access, limits, self._workers, defaults)
        config = uvicorn.Config(
            self._app,
            http=connections.protocol(limits.stall_seconds),
            backlog=connections.ACCEPTED_AT_ONCE,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # It would hold query strings, and whatever clients put there.
            server_header=False,
            timeout_keep_alive=MAX_IDLE_SECONDS,
            timeout_graceful_shutdown=limits.shutdown_seconds,
        )
        self._uvicorn = _Uvicorn(config)

    def run(self) -> None:
        """Serves until `stop`, SIGINT or SIGTERM, and then until running requests have ended."""
        for notice in self._app.state.notices:
            log.warning("%s", notice)
        asyncio.run(self._serve())

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    async def _serve(self) -> None:
        asyncio.get_running_loop().set_default_executor(self._workers)
        await self._uvicorn.serve([self._listener])
        # `asyncio.run` would also cancel the tasks with which the requests tidy up.
        if requests := set(self._uvicorn.server_state.tasks):
            for request in requests if self._uvicorn.force_exit else ():
                request.cancel()
            await asyncio.wait(requests)
