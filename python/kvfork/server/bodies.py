"""Receives a request's body, within the limits on its size and its time."""

import asyncio
import re
import time

from starlette.requests import Request

from kvfork.server.errors import Refusal
from kvfork.server.limits import Limits

_TAKES_A_FILE = re.compile(r"POST /v1/documents|PUT /v1/documents/[^/]+")


class IncomingBody:
    def __init__(self, request: Request, limits: Limits) -> None:
        """Refuses one that says that it is too large."""
        self._request = request
        self._limits = limits
        self._kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        self._may_have_file = _TAKES_A_FILE.fullmatch(f"{request.method} {request.scope['path']}")
        self.has_file = bool(self._may_have_file) and self._kind == "multipart/form-data"
        self._limit = limits.upload_bytes if self.has_file else limits.body_bytes
        self.most_bytes = int(request.headers.get("content-length", self._limit))
        self._check_size(self.most_bytes, "")
        if "transfer-encoding" in request.headers:  # It overrides the length.
            self.most_bytes = self._limit

    async def receive(self) -> bytes:
        limits, started = self._limits, time.monotonic()
        body, chunks = bytearray(), self._request.stream()
        while True:
            # A file that keeps coming gets the time again for each plain body's worth.
            seconds = limits.stall_seconds * (1 + len(body) // limits.body_bytes)
            try:
                left = started + seconds - time.monotonic()
                if not (chunk := await asyncio.wait_for(anext(chunks), left)):
                    break
            except asyncio.TimeoutError:
                message = f"the body took more than {seconds:g} seconds to arrive"
                raise Refusal(message, status=408) from None
            body += chunk
            self._check_size(len(body), "at least ")
        if body and not self.has_file and self._kind != "application/json":
            other = ", or a file as multipart/form-data" if self._may_have_file else ""
            raise Refusal(f"send the body with Content-Type: application/json{other}", status=415)
        return bytes(body)

    def _check_size(self, size: int, at_least: str) -> None:
        if size > self._limit:
            what, flag = ("file", "--max-upload") if self.has_file else ("request", "--max-body")
            raise Refusal(
                f"the body has {at_least}{size:,} bytes, but may have {self._limit:,}; "
                f"split the {what}, or raise the server's {flag}",
                status=413,
                code="limit_exceeded",
            )
