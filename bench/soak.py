"""Thousands of mixed requests, some dropped midway: the server must end as it began."""

import json
import shutil
import string
import tempfile
import time
from bisect import bisect_left
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random

from bench.harness import Harness, WrongWork
from bench.report import Figure
from bench.server import Client, served
from bench.shapes import TINY

REQUESTS = 5000
_WARM_UP = 1000  # By then the cache is full, and every thread has been started.
_CLIENTS = 8
_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
_ARGUMENTS = {"type": "object", "properties": {"ripe": {"type": "boolean"}}, "required": ["ripe"]}
_CANARY = {"prompt": "The old ferry", "temperature": 0, "logprobs": 1}


def soak_part(harness: Harness) -> Iterator[Figure]:
    source = harness.model_source(TINY)
    with tempfile.TemporaryDirectory(dir=harness.models_folder) as scratch:
        folder = shutil.copytree(source, Path(scratch, TINY.name))
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": _TEMPLATE}))
        flags = ("--memory", "8MB", "--pooling", "mean", "--threads", harness.threads)
        with served(str(folder), *flags) as client:
            room = _longest_prompt(client)
            early, late, held = _soak(client)
            room_left = _longest_prompt(client)
    what = f"the server's memory after {REQUESTS:,} requests, over that after {_WARM_UP:,}"
    basis = f"{late / 1e6:.1f} MB and {early / 1e6:.1f} MB; a tenth were dropped midway"
    yield Figure("soak", what, late / early, 1.05, "{:.3f}", basis)
    what = "bytes of the cache that eviction cannot free at the end"
    yield Figure("soak", what, held, 0, "{:,.0f}", "no document is left, and no request")
    # A page that nothing refers to is neither held nor evictable. It shows only as room lost.
    basis = f"the longest prompt that fits had {room:,} tokens, and now has {room_left:,}"
    yield Figure(
        "soak", "tokens of the memory budget that are lost", room - room_left, 0, "{}", basis
    )


def _soak(client: Client) -> tuple[float, float, float]:
    canary = client.call("POST", "/v1/completions", _CANARY)["choices"]
    documents = [client.read(_text(Random(-1 - i), 1000)) for i in range(4)]
    resident = []
    with ThreadPoolExecutor(_CLIENTS) as clients:
        for numbers in (range(_WARM_UP), range(_WARM_UP, REQUESTS)):
            list(clients.map(partial(_request, client, documents), numbers))
            _wait_until_idle(client)
            resident.append(client.metric("process_resident_memory_bytes"))
    if client.call("POST", "/v1/completions", _CANARY)["choices"] != canary:
        raise WrongWork("An answer changed in the course of the soak.")
    for document in client.call("GET", "/v1/documents")["data"]:
        client.call("DELETE", f"/v1/documents/{document['id']}")
    return resident[0], resident[1], client.metric("kvfork_cache_held_bytes")


def _request(client: Client, documents: list[str], number: int) -> None:
    random = Random(number)
    text, document = _text(random, random.randint(2, 300)), random.choice(documents)
    if number % 10 == 0:
        return _drop(client, document, text, random)
    post = partial(client.call, "POST")
    sampled = {"temperature": 1, "n": random.randint(1, 3), "seed": number}
    chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 16, **sampled}
    response = {"input": text, "max_output_tokens": 16, "seed": number}
    asked = {"model": document.rpartition("/")[2]}
    # Each has a grammar of its own, so a cache of them that only grew would show.
    tool = {"name": f"pick_{number}", "parameters": _ARGUMENTS}
    forced = {"tool_choice": "required", "parallel_tool_calls": False}
    chat_tools = {"tools": [{"type": "function", "function": tool}], "max_tokens": 80}
    response_tools = {"tools": [{"type": "function", **tool}], "max_output_tokens": 80}
    kinds = [
        lambda: post("/v1/completions", {"prompt": text, "stop": "e", **sampled}),
        lambda: post("/v1/completions", {"prompt": text, "echo": True, "logprobs": 2}),
        lambda: post("/v1/completions", {"prompt": text, "regex": f"[a-z]{{4}}{number}"}),
        lambda: post("/v1/completions", {"prompt": [text, [TINY.vocab]]}, status=400),
        lambda: post("/v1/chat/completions", chat),
        lambda: list(client.events("/v1/chat/completions", chat)),
        lambda: post("/v1/chat/completions", chat | chat_tools | forced),
        lambda: list(client.events("/v1/chat/completions", chat | chat_tools)),
        lambda: post("/v1/chat/completions", chat | asked),
        lambda: post("/v1/responses", response),
        lambda: list(client.events("/v1/responses", response | response_tools | forced)),
        lambda: list(client.events("/v1/responses", response | asked)),
        lambda: post("/v1/embeddings", {"input": [text, text[::-1]], "encoding_format": "base64"}),
        lambda: post(f"{document}/ask", {"questions": [text, "Why?"], "max_new_tokens": 16}),
        lambda: post(f"{document}/choose", {"questions": text, "options": ["Yes", "No"]}),
        lambda: post("/v1/score", {"texts": [text, text[::-1]], "top_logprobs": 2}),
        lambda: post("/v1/branch", {"text": text, "candidates": 2, "next_top": 1}),
        lambda: client.call("DELETE", client.read(f"{number} {text}")),
    ]
    random.choice(kinds)()
    return None


def _drop(client: Client, document: str, text: str, random: Random) -> None:
    """Each would go on for far longer than its client stays."""
    endless = {"ignore_eos": True, "draft": False}
    if random.random() < 0.5:
        path, body = random.choice(
            [
                (f"{document}/ask", {"questions": text, "max_new_tokens": 2000}),
                ("/v1/responses", {"input": text, "max_output_tokens": 2000}),
            ]
        )
        with closing(client.events(path, body | endless)) as stream:
            next(stream)
        return
    long = _text(random, 6000)
    path, body = random.choice(
        [
            ("/v1/completions", {"prompt": long, "max_tokens": 1000, **endless}),
            ("/v1/score", {"texts": [long, long[::-1]]}),
            ("/v1/embeddings", {"input": [long, long[::-1]]}),
            ("/v1/branch", {"text": long, "candidates": 8}),
        ]
    )
    with client.sent("POST", path, body):
        time.sleep(random.uniform(0, 0.03))


def _longest_prompt(client: Client) -> int:
    def is_refused(tokens: int) -> bool:
        body = {"prompt": [1] * tokens, "max_tokens": 1}
        with client.sent("POST", "/v1/completions", body) as connection:
            return connection.getresponse().status != 200

    if not (longest := bisect_left(range(1, 2**15), True, key=is_refused)):
        raise WrongWork("The server refuses every prompt.")
    return longest


def _text(random: Random, length: int) -> str:
    return "A" + "".join(random.choices(string.ascii_lowercase + "    ", k=length - 1))


def _wait_until_idle(client: Client) -> None:
    deadline = time.monotonic() + 60
    while client.metric("kvfork_requests_in_progress"):
        if time.monotonic() > deadline:
            raise WrongWork("A request is still in progress a minute after its client left.")
        time.sleep(0.05)
