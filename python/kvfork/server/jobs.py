"""A request's work, which is cancelled when its client leaves, and the ways to reply to it."""

import asyncio
import ctypes
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Annotated, ParamSpec, TypeAlias, TypeGuard

from fastapi import Depends, Request
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

import kvfork
from kvfork.server.defaults import Defaults
from kvfork.server.errors import Refusal, of_failure
from kvfork.server.limits import Limits
from kvfork.server.metrics import Metrics
from kvfork.server.tenants import Tenant
from kvfork.server.tokens import TokenNames
from kvfork.server.workers import in_thread

P = ParamSpec("P")
Deltas: TypeAlias = AsyncGenerator[kvfork.Delta, None]

# JSON leaves these as they are, but clients that read a stream by lines would split an event there.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}

# glibc keeps what each thread has freed, which after a large text is hundreds of megabytes.
_give_memory_back = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)


@dataclass(frozen=True)
class Service:
    """What all requests share."""

    name: str
    started: int
    limits: Limits
    defaults: Defaults
    metrics: Metrics
    token_names: TokenNames

    def names_a_document(self, name: str | None) -> TypeGuard[str]:
        return name is not None and name != self.name and name.startswith("doc-")

    def check_model(self, name: str | None) -> None:
        if name is not None and name != self.name:
            message = f"model is {name[:100]!r}, but this route has only {self.name!r}"
            raise Refusal(message, "model", status=404, code="model_not_found")


class NamedEvent(BaseModel, extra="allow"):
    """One of a stream whose events differ in kind. Its `type` is on the `event:` line too."""

    type: str


class Job:
    """One request that has a place in the queue. Its task makes it."""

    def __init__(self, scope: Scope, send: Send, *, is_large: bool) -> None:
        self.service: Service = scope["app"].state.service
        tenant: Tenant = scope["tenant"]
        self.model, self.documents = tenant.model, tenant.documents
        self.end_turn: Callable[[], object] = lambda: None
        """Lets the next large body be parsed and tokenised."""
        self.failure_event: Callable[[Refusal], BaseModel] | None = None
        """For a stream whose errors have a shape of their own."""
        self._is_large = is_large
        self._arrived: float = scope["arrived"]
        self._send = send
        self._task = asyncio.current_task()
        self._dropped = self._streaming = False

    @asynccontextmanager
    async def running(self, receive: Receive) -> AsyncIterator[None]:
        """Surrounds the work, which ends with `ClientDisconnect` if the client leaves or stalls."""

        async def watch_client() -> None:
            await receive()  # The body has been read, so all that can come is the disconnect.
            self._drop()

        watching = asyncio.create_task(watch_client())
        try:
            try:
                yield
            except Exception as error:
                if not self._streaming:
                    raise
                refusal, shaped = of_failure(error), self.failure_event
                event = _as_event(shaped(refusal) if shaped else refusal.json)
                await self._write_event(event, more=False)
        except asyncio.CancelledError:
            if self._dropped:
                raise ClientDisconnect from None
            raise
        finally:
            watching.cancel()
            if self._is_large:
                await in_thread(_give_memory_back, 0)

    def progress(self, done: int, total: int) -> None:
        """For the library's `progress=`, which is called only once it has the tokens."""
        self.end_turn()

    async def reply(
        self, make: Callable[P, BaseModel], /, *args: P.args, **kwargs: P.kwargs
    ) -> Response:
        """The whole reply, made off the event loop."""
        response = await in_thread(lambda: as_response(make(*args, **kwargs)))
        if self._is_large:
            await in_thread(_give_memory_back, 0)
        return response

    async def begin_stream(self) -> None:
        """Sends the status, so it comes after whatever may refuse the request."""
        if not self._streaming:
            self._streaming = True
            headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
            await self._write({"type": "http.response.start", "status": 200, "headers": headers})

    async def send(
        self, make: Callable[P, BaseModel], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Waits while the client is behind. The engine meanwhile parks its rows and runs others."""
        await self.begin_stream()
        event = await in_thread(lambda: _as_event(make(*args, **kwargs)))
        await self._write_event(event)

    def end_stream(self, last: BaseModel | str = "[DONE]") -> Response:
        """For the route to return, so that the client hears of the end after all the tidying up."""
        return _LastEvent(partial(self._write_event, _as_event(last), more=False))

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[Callable[[BaseModel], object]]:
        """Gives a plain function with which any thread can send a small event."""
        loop, events = asyncio.get_running_loop(), asyncio.Queue[BaseModel | None]()

        async def forward() -> None:
            while (event := await events.get()) is not None:
                await self.send(event.model_copy)

        forwarding = asyncio.create_task(forward())
        try:
            yield lambda event: loop.call_soon_threadsafe(events.put_nowait, event)
            loop.call_soon(events.put_nowait, None)
            await forwarding
        finally:
            forwarding.cancel()

    async def measured(self, deltas: Deltas) -> AsyncIterator[kvfork.Delta]:
        """A stream of the library's, with its tokens counted and the first one timed."""
        self.end_turn()
        metrics = self.service.metrics
        with metrics.waiting.track_inprogress():
            delta = await anext(deltas, None)
        metrics.first_token_seconds.observe(monotonic() - self._arrived)
        while delta is not None:
            metrics.generated_tokens.inc(len(delta.token_ids))
            yield delta
            delta = await anext(deltas, None)

    def _drop(self) -> None:
        assert self._task is not None
        if not self._dropped:  # A second cancellation would cut short the tidying up.
            self._dropped = True
            self._task.cancel()

    async def _write_event(self, event: bytes, *, more: bool = True) -> None:
        await self._write({"type": "http.response.body", "body": event, "more_body": more})

    async def _write(self, message: Message) -> None:
        loop = asyncio.get_running_loop()
        stalled = loop.call_later(self.service.limits.stall_seconds, self._drop)
        try:
            await self._send(message)
        finally:
            stalled.cancel()


def as_response(reply: BaseModel) -> Response:
    return Response(reply.model_dump_json(), media_type="application/json")


def _as_event(event: BaseModel | str) -> bytes:
    name = f"event: {event.type}\n" if isinstance(event, NamedEvent) else ""
    data = event if isinstance(event, str) else event.model_dump_json()
    return f"{name}data: {data.translate(_LINE_BREAKS)}\n\n".encode()


class _LastEvent(Response):
    def __init__(self, write: Callable[[], Awaitable[None]]) -> None:
        super().__init__()
        self._write = write

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._write()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _tenant(request: Request) -> Tenant:
    tenant: Tenant = request.scope["tenant"]
    return tenant


async def _job(request: Request) -> Job:
    job: Job = request.scope["job"]
    return job


TheService: TypeAlias = Annotated[Service, Depends(_service)]
TheTenant: TypeAlias = Annotated[Tenant, Depends(_tenant)]
TheJob: TypeAlias = Annotated[Job, Depends(_job)]
