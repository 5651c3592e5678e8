"""A server on a loopback port, run by a thread of the test, and the ways to talk to it."""

import functools
import json
import socket
import threading
import time
from contextlib import closing, contextmanager

import httpx
import openai
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from prometheus_client.parser import text_string_to_metric_families
from pydantic import TypeAdapter

import kvfork
from kvfork.server.access import Access
from kvfork.server.limits import Limits
from kvfork.server.running import Server, listen

MODEL = "acme/tiny"
PATIENCE = 120  # Seconds. Only a test that is about to fail waits this long.
CHAT = [{"role": "user", "content": "Name a fruit."}]
FUNCTION = {
    "name": "pick",
    "description": "Picks a fruit.",
    "parameters": {
        "type": "object",
        "properties": {"fruit": {"enum": ["fig", "plum", "梨"]}},
        "required": ["fruit"],
        "additionalProperties": False,
    },
}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
RESPONSE_TOOLS = [{"type": "function", **FUNCTION}]
_response_event = functools.cache(lambda: TypeAdapter(ResponseStreamEvent))


class Client:
    def __init__(self, url, key=None):
        self.url = url
        self.port = httpx.URL(url).port
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        limits = httpx.Limits(max_connections=None)
        # Without `verify`, each client would first load every certificate.
        self.http = httpx.Client(
            base_url=url,
            headers=self._headers,
            timeout=PATIENCE,
            limits=limits,
            trust_env=False,
            verify=False,
        )
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key=key or "none", max_retries=0)

    def get(self, path):
        return _json(self.http.get(path), 200)

    def post(self, path, /, **body):
        return _json(self.http.post(path, json=body), 200)

    def refusal(self, path, status=400, /, **body):
        return _json(self.http.post(path, json=body), status)["error"]

    def events(self, path, **body):
        return self.events_in(self.http.post(path, json=body | {"stream": True}))

    @staticmethod
    def events_in(response):
        assert response.headers["content-type"] == "text/event-stream", response.text
        *events, done, rest = response.text.split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    # These four hold what comes back to the types of OpenAI's own client, with no coercion.

    def chat(self, **body):
        return ChatCompletion.model_validate(self.post("/v1/chat/completions", **body), strict=True)

    def chat_chunks(self, **body):
        chunks = self.events("/v1/chat/completions", **body)
        return [ChatCompletionChunk.model_validate(chunk, strict=True) for chunk in chunks]

    def respond(self, **body):
        return Response.model_validate(self.post("/v1/responses", **body), strict=True)

    def response_events(self, **body):
        reply = self.http.post("/v1/responses", json=body | {"stream": True})
        assert reply.headers["content-type"] == "text/event-stream", reply.text
        events = []
        for number, lines in enumerate(reply.text.removesuffix("\n\n").split("\n\n")):
            name, data = lines.split("\n")
            event = _response_event().validate_json(data.removeprefix("data: "), strict=True)
            assert (name, event.sequence_number) == (f"event: {event.type}", number)
            events.append(event)
        return events

    def read(self, text, **options):
        """The path of a new document."""
        return "/v1/documents/" + self.post("/v1/documents", text=text, **options)["id"]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if (s.name, s.labels) == (f"kvfork_{name}", labels))

    def wait_until_idle(self):
        wait_until(lambda: self.metric("requests_in_progress") == 0)

    def connect(self):
        connection = socket.socket()
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", self.port))
        return connection

    def start(self, path, method="POST", /, **body):
        """Sends a request, and leaves its reply to the caller, on a socket that holds little."""
        content = json.dumps(body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(content)}
        return self.start_raw(path, headers, content, method)

    def start_raw(self, path, headers, content, method="POST"):
        headers = self._headers | {"Host": "localhost"} | headers
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection = self.connect()
        connection.sendall(f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + content)
        return connection

    def close(self):
        self.http.close()
        self.openai.close()


def _json(response, status):
    assert response.status_code == status, response.text
    return response.json()


@contextmanager
def serving(folder, *, access=None, limits=None, defaults=None, **options):
    """Yields a `Client`, whose `model` is the one that is being served."""
    with kvfork.load(folder, threads=1, **options) as model, listen("127.0.0.1", 0) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)  # So that stalls are quick.
        access, limits = access or Access(), limits or Limits(shutdown_seconds=10)
        server = Server(
            model, listener, name=MODEL, access=access, limits=limits, defaults=defaults
        )
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        client = Client(server.url)
        client.model = model
        try:
            yield client
        finally:
            client.close()
            server.stop()
            thread.join(PATIENCE)
            assert not thread.is_alive()


@contextmanager
def two_owners(folder, **options):
    with (
        serving(folder, access=Access(["ann", "bob"]), **options) as server,
        closing(Client(server.url, "ann")) as ann,
        closing(Client(server.url, "bob")) as bob,
    ):
        yield server.model, ann, bob


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def receive_until(connection, wanted):
    received = b""
    while wanted not in received:
        more = connection.recv(4096)
        assert more, received
        received += more
    return received


def files_holding(folder, *texts):
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file for file in files if any(text.encode() in file.read_bytes() for text in texts)]
