"""Who gets in, and what one key can learn of another's."""

import logging
from contextlib import closing

import openai
import pytest
from serving import Client, serving
from support import DOC, QUESTION

from kvfork.server.access import Access

KEYS = ["key-of-ann", "key-of-bob"]


def status(server, path="/v1/models", **headers):
    return server.http.get(path, headers=headers).status_code


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:80", "127.0.0.1:9", "[::1]:8000"])
def test_loopback_names_are_its_own(server, host):
    assert status(server, Host=host) == 200


@pytest.mark.parametrize("host", ["site.example", "localhost.site.example", "127.0.0.1.x", "[", ""])
def test_a_foreign_host_is_refused_on_every_path(server, host):
    assert {status(server, path, Host=host) for path in ["/", "/health", "/v1/models"]} == {403}


def test_only_its_own_page_may_call_it(server):
    assert status(server, Origin=server.url) == 200
    for origin in ["https://site.example", "null", "http://127.0.0.1:1", f"{server.url}.example"]:
        response = server.http.post("/v1/score", json={"texts": "a"}, headers={"Origin": origin})
        assert (response.status_code, response.json()["error"]["code"]) == (403, "foreign_origin")


def test_a_proxys_name_can_be_allowed(llama_folder):
    with serving(llama_folder, access=Access(hosts=["Models.example"])) as server:
        assert status(server, Host="models.example", Origin="https://models.example") == 200
        assert status(server, Origin="https://models.example") == 200
        assert status(server, Host="site.example") == 403


def test_off_loopback_any_host_will_do_but_no_foreign_origin(llama_folder):
    with serving(llama_folder, access=Access(loopback=False)) as server:
        assert status(server, Host="box.example:8000", Origin="http://box.example:8000") == 200
        assert status(server, Host="box.example:8000", Origin="http://site.example") == 403


def test_with_keys_only_the_page_health_and_schema_are_open(llama_folder):
    with serving(llama_folder, access=Access(KEYS)) as server:
        assert {status(server, path) for path in ["/", "/page.js", "/health"]} == {200}
        for path, operations in server.get("/openapi.json")["paths"].items():
            for method in operations:
                expected = 200 if path == "/health" else 401
                assert server.http.request(method, path).status_code == expected, path
        for header in ["Bearer", "Bearer key-of", "Basic key-of-ann", b"Bearer cl\xe9"]:
            assert status(server, Authorization=header) == 401
        with pytest.raises(openai.AuthenticationError):
            server.openai.models.list()
        assert {status(server, Authorization=f"bearer {key}") for key in KEYS} == {200}


@pytest.mark.parametrize("stored", [False, True])
def test_one_key_neither_sees_nor_reuses_anothers_text(llama_folder, tmp_path, stored):
    def reuse(client):
        completion = client.post("/v1/completions", prompt=DOC, max_tokens=1)
        return [
            completion["usage"]["prompt_tokens_details"]["cached_tokens"],
            client.post("/v1/documents", text=DOC)["cached_tokens"],
            client.post("/v1/score", texts=QUESTION)["data"][0]["cached_tokens"],
        ]

    store = tmp_path if stored else None
    with (
        serving(llama_folder, access=Access(KEYS), store=store) as server,
        closing(Client(server.url, KEYS[0])) as ann,
        closing(Client(server.url, KEYS[1])) as bob,
    ):
        cold, path = reuse(ann), ann.read(DOC)
        assert all(warm > before for warm, before in zip(reuse(ann), cold, strict=True))
        assert bob.get("/v1/documents")["data"] == []
        assert bob.http.get(path).status_code == bob.http.delete(path).status_code == 404
        assert bob.refusal(f"{path}/ask", 404, questions=QUESTION)
        assert reuse(bob) == cold
        assert bob.http.delete(path).status_code == 200
        assert ann.get(path)["text"] == DOC


def test_a_key_finds_its_documents_after_a_restart_with_other_keys(llama_folder, tmp_path):
    with (
        serving(llama_folder, access=Access(KEYS[:1]), store=tmp_path) as server,
        closing(Client(server.url, KEYS[0])) as ann,
    ):
        path = ann.read(DOC)
    with (
        serving(llama_folder, access=Access(KEYS[::-1]), store=tmp_path) as server,
        closing(Client(server.url, KEYS[0])) as ann,
        closing(Client(server.url, KEYS[1])) as bob,
    ):
        assert bob.get("/v1/documents")["data"] == []
        ann.post(f"{path}/ask", questions=QUESTION, max_new_tokens=1)
        assert server.model.stats().computed_tokens < 50
    assert not any(KEYS[0] in str(file) for file in tmp_path.rglob("*"))


def test_a_fault_is_logged_without_its_message(llama_folder, monkeypatch, caplog):
    async def fail(self, texts, **options):
        raise KeyError(texts)

    with serving(llama_folder) as server, caplog.at_level(logging.INFO, "kvfork.server"):
        monkeypatch.setattr(type(server.model.aio), "score", fail)
        assert server.refusal("/v1/score", 500, texts="a secret")["type"] == "server_error"
        assert server.post("/v1/completions", prompt="a secret")["choices"]
    assert "KeyError" in caplog.text
    assert "secret" not in caplog.text
