"""What happens to every request before and after its route: guards, limits, the log."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kvfork.server.access import Access
from kvfork.server.errors import Refusal, log, of_failure
from kvfork.server.limits import LARGE_BODY_BYTES, Limits
from kvfork.server.metrics import Metrics
from kvfork.server.routes import page
from kvfork.server.tenants import Tenant
from kvfork.server.turns import turn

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
    """ASGI middleware. A route finds its caller in `scope["tenant"]`.

    A request with a large body holds up the next such one until it calls `scope["end_turn"]`.
    """

    app: ASGIApp
    access: Access
    tenants: Mapping[str, Tenant]
    limits: Limits
    metrics: Metrics
    _large_body: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["arrived"], sent = time.monotonic(), None
        scope["end_turn"], scope["is_large"] = lambda: None, False

        async def send_with_headers(message: Message) -> None:
            nonlocal sent
            if message["type"] == "http.response.start":
                scope["end_turn"]()  # Its client may be slow to read.
                sent = message["status"]
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await self._admit(scope, receive, send_with_headers)
        except ClientDisconnect:
            sent = CLIENT_LEFT
        except asyncio.CancelledError:  # A shutdown has stopped waiting for it.
            if sent is None:
                refusal = Refusal("the server is shutting down; try again later", status=503)
                await refusal.response()(scope, receive, send_with_headers)
        except Exception as error:
            refusal = of_failure(error)
            if sent is None:
                await refusal.response()(scope, receive, send_with_headers)
        self._record(scope, sent or CLIENT_LEFT)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        self.access.check_site(headers)
        if scope["path"] in _OPEN_PATHS:
            return await self.app(scope, receive, send)
        tenant = scope["tenant"] = self.tenants[self.access.identify(headers)]
        if scope["method"] == "GET":  # It is answered however long the queue is.
            return await self.app(scope, receive, send)
        with tenant.place_in_queue():
            body = [await self._read_body(Request(scope, receive))]

            async def receive_again() -> Message:
                return {"type": "http.request", "body": body.pop()} if body else await receive()

            scope["is_large"] = len(body[0]) > LARGE_BODY_BYTES
            if not scope["is_large"]:
                return await self.app(scope, receive_again, send)
            async with turn(tenant.large_body, self._large_body) as scope["end_turn"]:
                return await self.app(scope, receive_again, send)

    async def _read_body(self, request: Request) -> bytes:
        self._check_size(int(request.headers.get("content-length", 0)), "")
        body = bytearray()

        async def read() -> None:
            async for chunk in request.stream():
                body.extend(chunk)
                self._check_size(len(body), "at least ")

        try:
            await asyncio.wait_for(read(), self.limits.stall_seconds)
        except asyncio.TimeoutError:
            message = f"the body took more than {self.limits.stall_seconds:g} seconds to arrive"
            raise Refusal(message, status=408) from None
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if body and kind != "application/json":
            raise Refusal("send the body with Content-Type: application/json", status=415)
        return bytes(body)

    def _check_size(self, size: int, at_least: str) -> None:
        if size > self.limits.body_bytes:
            raise Refusal(
                f"the body has {at_least}{size:,} bytes, but may have {self.limits.body_bytes:,}; "
                "split the request, or raise the server's --max-body",
                status=413,
                code="limit_exceeded",
            )

    def _record(self, scope: Scope, status: int) -> None:
        # The route's pattern, not the path, which is the client's text and may hold anything.
        matched = "route" in scope and status != 405
        route = f"{scope['method']} {scope['route'].path}" if matched else "(no route)"
        seconds = time.monotonic() - scope["arrived"]
        self.metrics.requests.labels(route, status).inc()
        self.metrics.request_seconds.labels(route).observe(seconds)
        if route not in ("GET /health", "GET /metrics"):
            log.info("%s %d %.3f s", route, status, seconds)
