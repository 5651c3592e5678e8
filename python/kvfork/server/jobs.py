"""Runs a request's work on a thread of its own, for as long as its client is there.

The library's calls block, and the rows of concurrent calls share steps. So a route is plain,
blocking code, and the event loop only moves bytes.
"""

import asyncio
import ctypes
import inspect
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Annotated, TypeAlias

from fastapi import Depends, Request
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

import kvfork
from kvfork.server.errors import Refusal, of_failure
from kvfork.server.limits import Limits
from kvfork.server.metrics import Metrics
from kvfork.server.tenants import Tenant
from kvfork.server.tokens import TokenNames

Deltas: TypeAlias = Generator[kvfork.Delta, None, None]
Work: TypeAlias = Callable[..., BaseModel | None]
"""From a job and the route's arguments to the reply, or to None after sending a stream."""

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
    metrics: Metrics
    token_names: TokenNames
    workers: Executor

    def check_model(self, name: str | None) -> None:
        if name is not None and name != self.name:
            message = f"model is {name[:100]!r}, but this server has only {self.name!r}"
            raise Refusal(message, "model", status=404, code="model_not_found")


class Job:
    """One request, as its thread sees it."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self.service: Service = scope["app"].state.service
        tenant: Tenant = scope["tenant"]
        self.model, self.documents = tenant.model, tenant.documents
        self.dropped = False
        self.answered = False
        self._arrived: float = scope["arrived"]
        self._end_turn: Callable[[], object] = scope["end_turn"]
        self._is_large: bool = scope["is_large"]
        self._loop = asyncio.get_running_loop()
        self._send = send
        self._streaming = False

    def progress(self, done: int = 0, total: int = 0) -> None:
        """For the library's `progress=`: ends the call once the client has left."""
        self._end_turn()  # The library reports only once it has the tokens.
        if self.dropped:
            raise ClientDisconnect

    def begin_stream(self) -> None:
        """Sends the status, so it comes after whatever may refuse the request."""
        if not self._streaming:
            self._streaming = True
            headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
            self._write({"type": "http.response.start", "status": 200, "headers": headers})

    def send(self, event: BaseModel) -> None:
        """Waits while the client is behind. The engine meanwhile parks its rows and runs others."""
        self.begin_stream()
        self._write_event(event.model_dump_json())

    def measured(self, deltas: Deltas) -> Deltas:
        """A stream of the library's, with its tokens counted and the first one timed."""
        metrics = self.service.metrics
        with closing(deltas):
            with metrics.waiting.track_inprogress():
                delta = next(deltas, None)
            metrics.first_token_seconds.observe(monotonic() - self._arrived)
            while delta is not None:
                metrics.generated_tokens.inc(len(delta.token_ids))
                yield delta
                delta = next(deltas, None)

    def run(self, work: Work) -> Response | None:
        """What is left to send. No exception leaves, as its frames would keep the rows alive."""
        response = None
        with suppress(ClientDisconnect):
            response = self._answer(work)
            self.answered = True
        if self._is_large:
            _give_memory_back(0)
        return response

    def _answer(self, work: Work) -> Response | None:
        try:
            if (reply := work(self)) is not None:
                return Response(reply.model_dump_json(), media_type="application/json")
            self._write_event("[DONE]", more=False)
        except ClientDisconnect:
            raise
        except Exception as error:
            if not self._streaming:
                return of_failure(error).response()
            self._write_event(of_failure(error).json, more=False)
        return None

    def _write_event(self, data: str, *, more: bool = True) -> None:
        event = f"data: {data.translate(_LINE_BREAKS)}\n\n".encode()
        self._write({"type": "http.response.body", "body": event, "more_body": more})

    def _write(self, message: Message) -> None:
        self.progress()
        sending = asyncio.run_coroutine_threadsafe(self._send_in_time(message), self._loop)
        sending.result()

    async def _send_in_time(self, message: Message) -> None:
        try:
            await asyncio.wait_for(self._send(message), self.service.limits.stall_seconds)
        except (asyncio.TimeoutError, asyncio.CancelledError):
            raise ClientDisconnect from None


def threaded(work: Work) -> Callable[..., Awaitable[Response]]:
    """Makes a route of a blocking function. FastAPI fills its parameters after the job."""

    async def route(**arguments: object) -> Response:
        return _Threaded(partial(work, **arguments))

    _, *parameters = inspect.signature(work).parameters.values()
    route.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    route.__name__, route.__doc__ = work.__name__, work.__doc__
    return route


class _Threaded(Response):
    """A reply that is yet to be worked out."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        job = Job(scope, send)

        async def watch_client() -> None:
            await receive()  # The body has been read, so all that can come is the disconnect.
            job.dropped = True

        watching = asyncio.create_task(watch_client())
        try:
            # Also when the client leaves, so that its place in the queue lasts as its thread does.
            response = await asyncio.wrap_future(job.service.workers.submit(job.run, self._work))
        finally:
            job.dropped = True
            watching.cancel()
        if not job.answered:
            raise ClientDisconnect
        if response is not None:
            await response(scope, receive, send)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _tenant(request: Request) -> Tenant:
    tenant: Tenant = request.scope["tenant"]
    return tenant


TheService: TypeAlias = Annotated[Service, Depends(_service)]
TheTenant: TypeAlias = Annotated[Tenant, Depends(_tenant)]
