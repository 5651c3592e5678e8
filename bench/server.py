"""`kvfork serve` in a process of its own, and a plain client for it."""

import json
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from typing import Any

from bench.harness import WrongWork


class Client:
    """A connection for each request, so that any thread may use it."""

    def __init__(self, port: int) -> None:
        self._port = port

    @contextmanager
    def sent(self, method: str, path: str, body: object = None) -> Iterator[HTTPConnection]:
        """Leaving the block before the reply's end drops the request."""
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            content = None if body is None else json.dumps(body).encode()
            connection.request(method, path, content, {"Content-Type": "application/json"})
            yield connection

    @contextmanager
    def reply(
        self, method: str, path: str, body: object = None, status: int = 200
    ) -> Iterator[HTTPResponse]:
        with self.sent(method, path, body) as connection, connection.getresponse() as response:
            if response.status != status:
                raise WrongWork(f"{method} {path} got {response.status}: {response.read()!r}")
            yield response

    def call(self, method: str, path: str, body: object = None, status: int = 200) -> Any:
        with self.reply(method, path, body, status) as response:
            return json.load(response)

    def events(self, path: str, body: dict[str, Any]) -> Iterator[Any]:
        with self.reply("POST", path, body | {"stream": True}) as response:
            for line in (line for line in response if line.startswith(b"data: ")):
                if line.startswith(b"data: [DONE]"):
                    return
                if "error" in (event := json.loads(line.removeprefix(b"data: "))):
                    raise WrongWork(f"A stream failed: {event}")
                yield event
                if event.get("type") in ("response.completed", "response.incomplete"):
                    return
        raise WrongWork("A stream was cut short.")

    def read(self, text: str | list[int]) -> str:
        """The path of a new document."""
        return "/v1/documents/" + self.call("POST", "/v1/documents", {"text": text})["id"]

    def metric(self, name: str) -> float:
        """The sum over all its labels."""
        with self.reply("GET", "/metrics") as response:
            values = re.findall(rf"^{name}(?:\{{.*\}})? (\S+)$", response.read().decode(), re.M)
        if not values:
            raise WrongWork(f"The server has no metric {name}.")
        return sum(map(float, values))


@contextmanager
def served(model: str, *flags: object) -> Iterator[Client]:
    command = [sys.executable, "-m", "kvfork", "serve", "--port=0", "--no-api-key", "-m", model]
    with subprocess.Popen(
        [*command, *map(str, flags)], stderr=subprocess.PIPE, text=True
    ) as server:
        greeting = server.stderr.readline()
        # The log has a line a request, and would fill the pipe.
        drain = threading.Thread(target=server.stderr.read)
        drain.start()
        try:
            if not greeting.startswith("Serving"):
                raise WrongWork(f"The server did not start: {greeting}")
            yield Client(int(greeting.rpartition(":")[2]))
        finally:
            server.terminate()
            drain.join()
