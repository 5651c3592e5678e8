"""Clients that come at once, leave midway or stop reading."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import tiny_models
from serving import CHAT, CHAT_TOOLS, RESPONSE_TOOLS, receive_until, serving, wait_until
from support import DOC, QUESTION

from kvfork.server.defaults import Defaults
from kvfork.server.limits import THREADS, Limits

ENDLESS = {"prompt": "The sea", "max_tokens": 250_000, "ignore_eos": True, "stream": True}
LONG = 200_000  # Tokens.
MEAN = Defaults(pooling="mean")


def test_64_clients_at_once_get_their_solo_answers_and_share_a_cold_document(llama_folder, llama):
    prompts = [f"{DOC} {tiny_models.prose(1 + i % 9, seed=i)}" for i in range(64)]
    solo = []
    for i, prompt in enumerate(prompts):
        llama.clear_cache()
        solo.append(llama.generate(prompt, temperature=i % 2, seed=i, max_new_tokens=8 + i % 13))

    together = threading.Barrier(64)
    with serving(llama_folder) as server, ThreadPoolExecutor(64) as clients:

        def ask(i):
            body = {"temperature": i % 2, "seed": i, "max_tokens": 8 + i % 13, "logprobs": 0}
            together.wait()
            if i % 3:
                replies = [server.post("/v1/completions", prompt=prompts[i], **body)]
            else:
                replies = server.events("/v1/completions", prompt=prompts[i], **body)
            parts = [reply["choices"][0] for reply in replies]
            values = [v for p in parts if p["logprobs"] for v in p["logprobs"]["token_logprobs"]]
            return "".join(part["text"] for part in parts), values

        assert list(clients.map(ask, range(64))) == [(x.text, x.logprobs) for x in solo]
        document = len(llama.tokenize(DOC))
        own = sum(x.prompt_tokens - document + len(x.token_ids) for x in solo)
        assert server.model.stats().computed_tokens <= document + own


def test_64_clients_of_mixed_kinds_get_the_answers_that_they_get_alone(llama_folder):
    def said(messages):
        calls = [x.function.arguments for m in messages for x in m.tool_calls or ()]
        return "".join(message.content or "" for message in messages), calls

    def output(response):
        return response.output_text, [x.arguments for x in response.output if hasattr(x, "name")]

    def ask(i):
        text = tiny_models.prose(3 + i, seed=i)
        chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 100, "seed": i}
        response = {"input": text, "max_output_tokens": 100, "seed": i}
        forced = {"tool_choice": "required", "parallel_tool_calls": False}
        calling = {"tools": CHAT_TOOLS, **forced, **chat}
        kinds = [
            lambda: said([server.chat(**calling).choices[0].message]),
            lambda: said([x.choices[0].delta for x in server.chat_chunks(**calling)]),
            lambda: said([server.chat(model=document, **chat).choices[0].message]),
            lambda: output(server.respond(tools=RESPONSE_TOOLS, **response)),
            lambda: output(server.respond(tools=RESPONSE_TOOLS, **forced, **response)),
            lambda: output(server.response_events(**response)[-1].response),
            lambda: output(server.response_events(model=document, **response)[-1].response),
            lambda: server.post("/v1/embeddings", input=[text, DOC])["data"],
            lambda: server.post("/v1/completions", prompt=text, seed=i)["choices"],
            lambda: server.post("/v1/score", texts=text)["data"][0]["logprobs"],
        ]
        return kinds[i % len(kinds)]()

    def ask_alone(i):
        server.model.clear_cache()
        return ask(i)

    def ask_together(i):
        together.wait()
        return ask(i)

    together = threading.Barrier(64)
    with serving(llama_folder, defaults=MEAN) as server, ThreadPoolExecutor(64) as clients:
        document = server.post("/v1/documents", text=DOC)["id"]
        alone = list(map(ask_alone, range(64)))
        assert all(alone[i][1] for i in (0, 1, 4))
        server.model.clear_cache()
        assert list(clients.map(ask_together, range(64))) == alone


def test_64_streams_run_at_once_and_a_full_queue_is_a_429(long_folder):
    with serving(long_folder, limits=Limits(requests=64)) as server:
        with ExitStack() as stack:
            for _ in range(64):
                stream = stack.enter_context(server.start("/v1/completions", **ENDLESS))
                receive_until(stream, b"data: ")
            response = server.http.post("/v1/completions", json={"prompt": "a"})
            assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
            assert "limit is 64" in response.json()["error"]["message"]
            assert server.metric("requests_in_progress") == 64
        server.wait_until_idle()
        assert server.post("/v1/completions", prompt="a")["choices"]


def test_requests_that_wait_take_no_thread_each(long_folder):
    with serving(long_folder) as server, ExitStack() as stack:
        path, before = server.read("Owls hunt."), set(threading.enumerate())
        for i in range(8):
            long = [5 + i] * 10_000
            for url, body in [
                ("/v1/completions", ENDLESS),
                ("/v1/score", {"texts": long}),
                ("/v1/branch", {"text": long, "candidates": {9999: [5]}}),
                ("/v1/documents", {"text": long}),
                (f"{path}/ask", {"questions": long}),
                ("/v1/ask", {"questions": "Owls?", "max_new_tokens": 250_000, "ignore_eos": True}),
            ]:
                stack.enter_context(server.start(url, **body))
        wait_until(lambda: server.metric("requests_in_progress") == 48)
        assert server.post("/tokenize", prompt="There is a thread for this.")["tokens"]
        assert len(set(threading.enumerate()) - before) <= 2 * THREADS  # The owner's, and GET's.


@pytest.fixture(scope="module")
def long_server(long_folder):
    with serving(long_folder, defaults=MEAN) as server:
        yield server


@pytest.mark.parametrize(
    ("path", "field", "body"),
    [
        ("/v1/completions", "prompt", {}),
        ("/v1/completions", "prompt", {"stream": True}),
        ("/v1/completions", "prompt", {"echo": True, "logprobs": 0}),
        ("/v1/documents", "text", {}),
        ("/v1/documents", "text", {"stream": True}),
        ("/ask", "questions", {}),
        ("/choose", "questions", {"options": ["Yes"]}),
        ("/v1/score", "texts", {}),
        ("/v1/embeddings", "input", {}),
        ("/v1/branch", "text", {"candidates": {LONG - 1: [5]}}),
    ],
)
def test_a_client_that_leaves_in_mid_prefill_stops_its_work(long_server, path, field, body):
    server, stats = long_server, long_server.model.stats
    document = server.read(DOC)
    server.model.clear_cache()
    before = stats()
    url = path if path.startswith("/v1") else document + path
    with server.start(url, **{field: [7] * LONG}, **body):
        wait_until(lambda: stats().computed_tokens > before.computed_tokens)
        assert server.get("/health") == {"status": "ok"}
    server.wait_until_idle()
    stopped = stats()
    assert stopped.computed_tokens - before.computed_tokens < LONG / 4
    assert stopped.held_kv_bytes == before.held_kv_bytes
    assert stats().computed_tokens == stopped.computed_tokens
    assert len(server.get("/v1/documents")["data"]) == 1


def test_50_dropped_streams_leave_only_the_document(long_server):
    server, stats = long_server, long_server.model.stats
    path = server.read(DOC)
    server.model.clear_cache()
    before = stats()
    id = path.rpartition("/")[2]
    for i in range(50):
        url, body = [
            (f"{path}/ask", {"questions": [f"Why {i}?", QUESTION], "max_new_tokens": 250_000}),
            ("/v1/responses", {"model": id, "input": f"Why {i}?"}),
            ("/v1/chat/completions", {"model": id, "messages": CHAT}),
        ][i % 3]
        with server.start(url, ignore_eos=True, stream=True, **body) as stream:
            receive_until(stream, b"data: " if i % 2 else b"")
    server.wait_until_idle()
    server.model.clear_cache()
    assert (stats().kv_bytes, stats().held_kv_bytes) == (before.kv_bytes, before.held_kv_bytes)
    (answer,) = server.post(f"{path}/ask", questions=QUESTION, max_new_tokens=1)["data"]
    assert answer["cached_tokens"] >= server.get(path)["tokens"]


def wait_until_parked(server):
    def is_still():
        before = server.model.stats().computed_tokens
        time.sleep(0.2)
        return 0 < before == server.model.stats().computed_tokens

    wait_until(is_still)


def test_a_stalled_reader_holds_up_nobody_even_when_memory_is_short(long_folder):
    with (
        serving(long_folder, memory="20MB") as server,
        server.start("/v1/completions", **ENDLESS) as stalled,
    ):
        wait_until_parked(server)
        stats, budget = server.model.stats(), server.model.info().memory_budget
        bytes_a_token = stats.kv_bytes / stats.computed_tokens
        more_than_is_left = int((budget - stats.kv_bytes / 2) / bytes_a_token)
        assert server.post("/v1/completions", prompt=[7] * more_than_is_left, max_tokens=1)
        assert server.metric("requests_in_progress") == 1

        made = server.metric("generated_tokens_total")
        while server.metric("generated_tokens_total") == made:
            assert all(stalled.recv(4096) for _ in range(20))


def test_a_reader_that_stays_stalled_loses_its_place(long_folder):
    with (
        serving(long_folder, limits=Limits(stall_seconds=0.5, shutdown_seconds=1)) as server,
        server.start("/v1/completions", **ENDLESS) as stalled,
    ):
        receive_until(stalled, b"data: ")
        server.wait_until_idle()
        assert server.model.stats().held_kv_bytes == 0
