"""No owner, and no silent connection, can take what another needs."""

import platform
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import tiny_models
from serve_process import SERVE, listening
from serving import PATIENCE, Client, receive_until, serving, two_owners, wait_until
from support import BRIEF, QUESTION

import kvfork
from kvfork._text.tokenizer import Tokenizer
from kvfork.server.limits import LARGE_BODY_BYTES, THREADS, Limits

NO_PREFIX_FITS = {"store_limit": "200kB"}


def test_a_short_request_is_answered_beside_anothers_large_batch(llama_folder):
    prompts = [[5 + i] * 1000 for i in range(256)]
    with (
        two_owners(llama_folder) as (model, ann, bob),
        ann.start("/v1/completions", prompt=prompts, max_tokens=3000, ignore_eos=True),
    ):
        wait_until(lambda: model.stats().computed_tokens > 2000)
        before = model.stats().computed_tokens
        assert bob.post("/v1/completions", prompt="Hello", max_tokens=4)["choices"]
        assert model.stats().computed_tokens - before < 256 * 1000 / 4


def test_without_a_store_each_owners_texts_fit_its_share_of_memory(llama_folder):
    def text(letter, kilobytes):  # Longer than the context, so it takes no room in the cache.
        return f"{letter} " * 500 * kilobytes

    with two_owners(llama_folder, memory="2MB") as (_, ann, bob):
        path = ann.read(text("a", 200))
        ann.read(text("b", 100))
        assert (
            "documents have 300,"
            in ann.refusal("/v1/documents", 413, text=text("c", 250))["message"]
        )
        bob.read(text("c", 250))
        assert ann.http.put(path, json={"text": text("c", 350)}).status_code == 200
        refused = ann.http.put(path, json={"text": text("d", 450)})
        assert refused.status_code == 413
        assert "documents have 100," in refused.json()["error"]["message"]


def test_documents_that_a_full_store_cannot_keep_pin_nothing(llama_folder, llama, tmp_path):
    texts = [tiny_models.prose(200, seed=i) for i in range(24)]
    with two_owners(llama_folder, memory="2MB", store=tmp_path, **NO_PREFIX_FITS) as (
        model,
        ann,
        bob,
    ):
        with pytest.warns(kvfork.StoreWarning):
            paths = [ann.read(text) for text in texts]
        assert model.stats().held_kv_bytes == 0
        assert bob.post("/v1/completions", prompt="Hello")["choices"]
        (answer,) = ann.post(f"{paths[0]}/ask", questions=QUESTION, **BRIEF)["data"]
        assert answer["logprobs"] == llama.read(texts[0]).ask(QUESTION, **BRIEF).logprobs


@pytest.mark.filterwarnings("ignore::kvfork.StoreWarning")
def test_questions_in_flight_pin_only_their_owners_share(long_folder, tmp_path):
    endless = {"questions": QUESTION, "max_new_tokens": 250_000, "ignore_eos": True, "stream": True}
    options = {"memory": "20MB", "store": tmp_path, **NO_PREFIX_FITS}
    with two_owners(long_folder, **options) as (_, ann, bob), ExitStack() as streams:
        assert ann.refusal("/v1/documents", 413, text=[7] * 4500)["code"] == "out_of_memory"
        paths = [ann.read([5 + i] * 2000) for i in range(7)]  # Together, 18 MB.
        for path in paths:
            streams.enter_context(ann.start(f"{path}/ask", **endless))
        wait_until(lambda: ann.metric("requests_in_progress") == len(paths))
        wait_until(lambda: ann.metric("generated_tokens_total") > 200)
        assert bob.post("/v1/completions", prompt=[7] * 4000, max_tokens=1)["choices"]
        assert ann.metric("time_to_first_token_seconds_count") == 2


@pytest.mark.filterwarnings("ignore::kvfork.StoreWarning")
@pytest.mark.parametrize("size", [0, 700, 9000])
def test_one_owner_cannot_fill_the_store_for_another(llama_folder, tmp_path, size):
    def fill(client):
        for count in range(50):
            body = {"text": f"Owl {count}", "chat_template_kwargs": {"unused": "x" * size}}
            if (response := client.http.post("/v1/documents", json=body)).status_code != 200:
                assert response.status_code == 507
                return count, response.json()["error"]["message"]
        pytest.fail("there is no limit")

    with two_owners(llama_folder, store=tmp_path, store_limit="80kB") as (_, ann, bob):
        count, message = fill(ann)
        assert "share of the store is 40,000" in message
        assert fill(bob)[0] >= max(count - 2, 3)  # The empty catalogue takes a few pages.
        assert 40_000 < (tmp_path / "catalogue.sqlite").stat().st_size <= 80_000


def test_without_a_store_short_documents_count_as_the_pages_that_they_pin(gpt2_folder):
    with two_owners(gpt2_folder, memory="2MB") as (model, ann, bob):
        statuses = [
            ann.http.post("/v1/documents", json={"text": [i]}).status_code for i in range(40)
        ]
        assert set(statuses) == {200, 413}
        assert model.stats().held_kv_bytes <= model.info().memory_budget / 4
        assert bob.read("Owls hunt.")


def test_large_texts_are_tokenised_one_at_a_time_and_owners_take_turns(llama_folder, monkeypatch):
    order, inside, go = [], threading.Lock(), threading.Event()

    def tokenize(self, text, **options):
        if len(text) > LARGE_BODY_BYTES:
            assert inside.acquire(blocking=False)
            order.append(text[0])
            assert go.wait(PATIENCE)
            inside.release()
        return [1]

    monkeypatch.setattr(kvfork.Model, "tokenize", tokenize)
    with two_owners(llama_folder) as (_, ann, bob), ThreadPoolExecutor(5) as pool:
        replies = []
        for client, letter in [(ann, "a")] * 4 + [(bob, "b")]:
            replies.append(pool.submit(client.post, "/tokenize", prompt=letter * 70_000))
            wait_until(lambda: bob.metric("requests_in_progress") == len(replies))
        assert ann.post("/tokenize", prompt="Short texts do not wait.")
        go.set()
        assert all(reply.result() for reply in replies)
    assert "".join(order) == "abaaa"


def test_an_owner_whose_threads_are_all_busy_holds_up_no_other(llama_folder, monkeypatch):
    inside, go, encoding = [], threading.Event(), Tokenizer.encoding

    def slowly(self, text, **options):
        if text == "Slow":
            inside.append(text)
            assert go.wait(PATIENCE)
        return encoding(self, text, **options)

    monkeypatch.setattr(Tokenizer, "encoding", slowly)
    count = 3 * THREADS
    with two_owners(llama_folder) as (_, ann, bob), ThreadPoolExecutor(count) as pool:
        replies = [pool.submit(ann.post, "/v1/completions", prompt="Slow") for _ in range(count)]
        wait_until(lambda: (ann.metric("requests_in_progress"), len(inside)) == (count, THREADS))
        assert bob.post(bob.read("Owls hunt.") + "/ask", questions=QUESTION, **BRIEF)["data"]
        assert len(inside) == THREADS
        go.set()
        assert all(reply.result() for reply in replies)


def test_a_large_texts_turn_ends_when_it_has_its_tokens(long_folder):
    with serving(long_folder) as server, server.start("/v1/completions", prompt=[7] * 200_000):
        wait_until(lambda: server.model.stats().computed_tokens > 1)
        assert server.post("/tokenize", prompt="a" * 70_000)["tokens"]
        assert server.model.stats().computed_tokens < 200_000


@pytest.mark.parametrize(
    ("path", "field", "body", "status"),
    [
        ("/v1/completions", "prompt", {"truncate": "left"}, 200),
        ("/v1/score", "context", {"texts": "b", "truncate": "left"}, 200),
        ("/v1/completions", "prompt", {"echo": True}, 400),
    ],
)
def test_a_text_that_is_cut_or_refused_is_not_tokenised_whole(
    gpt2_server, monkeypatch, path, field, body, status
):
    lengths, encoding = [], Tokenizer.encoding

    def counting(self, text, **options):
        lengths.append(len(text))
        return encoding(self, text, **options)

    monkeypatch.setattr(Tokenizer, "encoding", counting)
    assert gpt2_server.http.post(path, json={field: "a " * 10**6, **body}).status_code == status
    assert 0 < sum(lengths) < 200_000


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is asked to trim")
def test_the_memory_that_large_texts_took_is_given_back(gpt2_folder):
    def kilobytes(name):
        return int(
            re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
        )

    serve = [*SERVE, "-m", gpt2_folder, "--port=0", "--threads=1"]
    with listening(serve) as (process, url), closing(Client(url)) as client:
        before = kilobytes("VmRSS")
        for _ in range(2):
            assert client.post("/tokenize", prompt="a " * 200_000)["tokens"]
        assert kilobytes("VmRSS") - before < (kilobytes("VmHWM") - before) / 3


def test_a_connection_that_never_ends_its_headers_is_closed(llama_folder, caplog):
    with serving(llama_folder, limits=Limits(stall_seconds=0.5)) as server, ExitStack() as stack:
        silent, slow, used = (stack.enter_context(server.connect()) for _ in range(3))
        request = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
        used.sendall(request)
        slow.sendall(request[:-2])
        receive_until(used, b"ok")
        assert silent.recv(1) == slow.recv(1) == b""
        used.sendall(request)
        receive_until(used, b"ok")
    (line,) = caplog.messages
    assert "send no request: after 0.5 seconds" in line


def test_more_silent_connections_than_it_has_files_keep_nobody_out(long_folder):
    serve = [*SERVE, "-m", long_folder, "--port=0", "--threads=1"]
    with (
        listening(["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *serve]) as (process, url),
        closing(Client(url)) as client,
    ):
        body = {"prompt": "a", "max_tokens": 2000, "ignore_eos": True, "stream": True}
        with client.start("/v1/completions", **body) as stream, ExitStack() as stack:
            receive_until(stream, b"data: ")
            for _ in range(400):
                stack.enter_context(client.connect())
            assert client.get("/health") == {"status": "ok"}
            receive_until(stream, b"[DONE]")
        process.send_signal(signal.SIGTERM)
        lines = [line for line in process.stderr if "/v1/completions 200" not in line]
    assert len(lines) == 1
    assert "over 128 are open" in lines[0]
