"""What happens to every request before and after its route: guards, limits, the log."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kvfork.server.access import Access
from kvfork.server.bodies import IncomingBody
from kvfork.server.errors import Refusal, log, of_failure
from kvfork.server.jobs import Job
from kvfork.server.limits import LARGE_BODY_BYTES, Limits
from kvfork.server.metrics import Metrics
from kvfork.server.routes import page
from kvfork.server.tenants import Tenant
from kvfork.server.turns import turn
from kvfork.server.workers import Workers

CLIENT_LEFT = 499  # nginx's status for it. No client ever sees it.

# These say nothing of the model or its users, and the page has to load to ask for a key.
_OPEN_PATHS = {*page.FILES, "/health", "/openapi.json"}
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
]


@dataclass
class Gate:
    """ASGI middleware. A route finds its caller in `scope["tenant"]`, and has `scope["job"]`.

    A request with a large body holds up the next such one until it calls `Job.end_turn`.
    """

    app: ASGIApp
    access: Access
    tenants: Mapping[str, Tenant]
    limits: Limits
    metrics: Metrics
    workers: Workers
    _large_body: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["arrived"], sent = time.monotonic(), None

        async def send_with_headers(message: Message) -> None:
            nonlocal sent
            if message["type"] == "http.response.start":
                if "job" in scope:
                    scope["job"].end_turn()  # Its client may be slow to read.
                sent = message["status"]
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await self._admit(scope, receive, send_with_headers)
        except ClientDisconnect as error:
            _drop_tracebacks(error)
            sent = CLIENT_LEFT
        except asyncio.CancelledError:  # A shutdown has stopped waiting for it.
            if sent is None:
                refusal = Refusal("the server is shutting down; try again later", status=503)
                await refusal.response()(scope, receive, send_with_headers)
        except Exception as error:
            refusal = of_failure(error)
            _drop_tracebacks(error)
            if sent is None:
                await refusal.response()(scope, receive, send_with_headers)
        self._record(scope, sent or CLIENT_LEFT)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        self.access.check_site(headers)
        if scope["path"] in _OPEN_PATHS:
            return await self.app(scope, receive, send)
        owner = self.access.identify(headers)
        tenant = scope["tenant"] = self.tenants[owner]
        if scope["method"] == "GET":  # It is answered however long the queue is.
            return await self.app(scope, receive, send)
        with tenant.place_in_queue(), self.workers.working_for(owner):
            incoming = IncomingBody(Request(scope, receive), self.limits)
            room = tenant.upload_bytes.borrowing(incoming.most_bytes)
            async with room if incoming.has_file else nullcontext():
                return await self._run_job(scope, receive, send, incoming)

    async def _run_job(
        self, scope: Scope, receive: Receive, send: Send, incoming: IncomingBody
    ) -> None:
        body, tenant = [await incoming.receive()], scope["tenant"]

        async def receive_again() -> Message:
            return {"type": "http.request", "body": body.pop()} if body else await receive()

        locks = [tenant.large_body, self._large_body] if len(body[0]) > LARGE_BODY_BYTES else []
        if incoming.has_file:  # Even a small one may take minutes, so no other owner waits for it.
            locks = [tenant.reading_a_file]
        job = scope["job"] = Job(scope, send, is_large=bool(locks))
        async with job.running(receive), turn(*locks) as job.end_turn:
            await self.app(scope, receive_again, send)

    def _record(self, scope: Scope, status: int) -> None:
        # The route's pattern, not the path, which is the client's text and may hold anything.
        matched = "route" in scope and status != 405
        route = f"{scope['method']} {scope['route'].path}" if matched else "(no route)"
        seconds = time.monotonic() - scope["arrived"]
        self.metrics.requests.labels(route, status).inc()
        self.metrics.request_seconds.labels(route).observe(seconds)
        if route not in ("GET /health", "GET /metrics"):
            log.info("%s %d %.3f s", route, status, seconds)


def _drop_tracebacks(error: BaseException | None) -> None:
    """Their frames hold the body, and often the error too, which would make a circle."""
    while error is not None:
        error.__traceback__ = None
        error = error.__context__
