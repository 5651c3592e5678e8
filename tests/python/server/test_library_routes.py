"""Sources, extraction, long documents and search, each within one owner's documents."""

import gc
from dataclasses import asdict

import pytest
import tiny_models
from serving import files_holding, receive_until, serving, two_owners
from support import BRIEF, DOC, QUESTION

SECRET = "The code for the safe is zyxquagga."
LONG = f"{tiny_models.prose(3000, seed=1)}\n\n{SECRET}\n\n{tiny_models.prose(3000, seed=2)}"
SHORT = "The mill is let. The rent is forty pounds. Owls hunt at night."
SCHEMA = {
    "type": "object",
    "properties": {
        "safe": {"type": "boolean", "description": "Is there a code for the safe?"},
        "rent": {"enum": ["forty", "fifty"]},
    },
}


def id_of(path):
    return path.rpartition("/")[2]


def as_json(source, path, name):
    return source and asdict(source) | {"document": id_of(path), "name": name}


def test_sources_and_a_begun_answer_equal_the_librarys_streamed_or_not(server, llama):
    path = server.read(SHORT, name="mill")
    settings = {"sources": 2, "answer_start": "The rent is forty", **BRIEF}
    expected = llama.read(SHORT).ask("What is the rent?", **settings)
    (answer,) = server.post(f"{path}/ask", questions="What is the rent?", **settings)["data"]
    deltas = server.events(f"{path}/ask", questions="What is the rent?", **settings)
    assert answer["text"] == "".join(delta["text"] for delta in deltas) == expected.text
    assert answer["sources"] == deltas[-1]["result"]["sources"] != []
    assert answer["sources"] == [as_json(x, path, "mill") for x in expected.sources]
    assert server.post(f"{path}/ask", questions=QUESTION, **BRIEF)["data"][0]["sources"] == []


def test_an_extraction_equals_the_librarys(server, llama):
    path, expected = server.read(SHORT), llama.read(SHORT).extract(SCHEMA)
    assert server.post(f"{path}/extract", json_schema=SCHEMA) == {
        "document": id_of(path),
        "values": expected.values,
        "sources": {name: as_json(x, path, None) for name, x in expected.sources.items()},
    }


@pytest.mark.parametrize("stored", [False, True])
def test_a_long_document_is_asked_by_its_passages_and_deleted_with_them(
    llama_folder, tmp_path, stored
):
    with serving(llama_folder, store=tmp_path if stored else None) as server:
        computed = server.model.stats().computed_tokens
        (made,) = server.events("/v1/documents", text=LONG, name="long")
        path = f"/v1/documents/{made['id']}"
        assert (made["tokens"], server.model.stats().computed_tokens) == (0, computed)

        question = {"questions": "What is zyxquagga?", "answer_start": SECRET, **BRIEF}
        (answer,) = server.post(f"{path}/ask", sources=1, **question)["data"]
        (source,) = answer["sources"]
        assert (source["document"], source["name"]) == (made["id"], "long")
        assert source["text"] == LONG[source["start"] : source["end"]]
        assert (
            server.model.stats().computed_tokens - computed < len(server.model.tokenize(LONG)) / 2
        )
        assert list(server.post(f"{path}/extract", json_schema=SCHEMA)["values"]) == [
            "safe",
            "rent",
        ]

        error = server.refusal(f"{path}/choose", questions=QUESTION, options=["Yes", "No"])
        assert (error["param"], error["code"]) == ("document_id", "context_length_exceeded")
        assert "use ask or extract" in error["message"]

        assert server.http.delete(path).status_code == 200
        assert server.model.stats().held_kv_bytes == 0
        assert [file.name for file in tmp_path.iterdir()] == ["catalogue.sqlite"] * stored
        assert files_holding(tmp_path, "zyxquagga") == []


def test_put_erases_a_long_documents_passages(llama_folder, tmp_path):
    with serving(llama_folder, store=tmp_path) as server:
        path = server.read(LONG)
        server.post(f"{path}/ask", questions="What is zyxquagga?", **BRIEF)
        assert len(files_holding(tmp_path, SECRET)) > 1
        changed = LONG.replace("zyxquagga", "gone")
        assert server.http.put(path, json={"text": changed}).status_code == 200
        assert files_holding(tmp_path, "zyxquagga") == []


def test_without_a_store_long_texts_have_a_share_of_memory_too(llama_folder):
    with serving(llama_folder, memory="1MB") as server:
        error = server.refusal("/v1/documents", 413, text="Owls hunt. " * 50_000)
        assert "550,000 bytes" in error["message"]
        assert server.get("/v1/documents")["data"] == []


def test_search_and_ask_go_over_all_documents_or_those_named(llama_folder, llama):
    texts = {"mill": SHORT, "safe": SECRET, "owls": "Owls hunt mice."}
    library = llama.library()
    with serving(llama_folder) as server:
        paths = {name: server.read(text, name=name) for name, text in texts.items()}
        for name, text in texts.items():
            library.put(text, name=name)

        def expect(sources):
            return [as_json(x, paths[x.document], x.document) for x in sources]

        found = server.post("/v1/search", query="owls mice")["data"]
        assert found == expect(library.search("owls mice"))
        assert [source["name"] for source in found] == ["owls", "mill"]
        assert server.post("/v1/search", query="owls mice", k=1)["data"] == found[:1]
        named = server.post("/v1/search", query='"owls* OR (', documents=[id_of(paths["mill"])])
        assert named["data"] == found[1:]

        settings = {"answer_start": "The code is zyxquagga", **BRIEF}
        expected = library.ask("Which code?", **settings)
        (answer,) = server.post("/v1/ask", questions="Which code?", **settings)["data"]
        assert answer["logprobs"] == expected.logprobs
        assert answer["sources"] == expect(expected.sources) != []
        last = server.events("/v1/ask", questions="Which code?", **settings)[-1]
        assert last["result"]["sources"] == answer["sources"]
        assert (
            server.refusal("/v1/ask", questions="Xylophone?", stream=True)["param"] == "questions"
        )


@pytest.mark.parametrize("stored", [False, True])
def test_one_owner_neither_finds_nor_names_nor_detects_anothers_text(
    llama_folder, tmp_path, stored
):
    def probe(client, id):
        requests = [
            ("/v1/search", {"query": "zyxquagga"}),
            ("/v1/search", {"query": "owls mill"}),
            ("/v1/search", {"query": "code", "documents": [id]}),
            ("/v1/ask", {"questions": "zyxquagga?"}),
            ("/v1/ask", {"questions": "zyxquagga?", "documents": [id]}),
            (f"/v1/documents/{id}/ask", {"questions": "zyxquagga?"}),
            (f"/v1/documents/{id}/extract", {"json_schema": SCHEMA}),
        ]
        responses = [client.http.post(path, json=body) for path, body in requests]
        responses.append(client.http.put(f"/v1/documents/{id}", json={"text": "Mine."}))
        return [(x.status_code, x.text.replace(id, "ID")) for x in responses]

    def reuse(client):
        client.read(LONG)
        return client.post("/v1/ask", questions="zyxquagga?", **BRIEF)["data"][0]["cached_tokens"]

    with two_owners(llama_folder, store=tmp_path if stored else None) as (model, ann, bob):
        for text in ("Owls, owls.", "A mill.", "Bread.", "Tea."):
            bob.read(text)
        before = probe(bob, "doc-0")
        assert [status for status, _ in before] == [200, 200, 404, 400, 404, 404, 404, 404]

        # In an index that they shared, these would make "owls" count for less than "mill".
        for number in range(5):
            ann.read(f"Owls {number}.")
        computed = model.stats().computed_tokens
        cached = reuse(ann)
        cold = model.stats().computed_tokens - computed
        assert probe(bob, id_of(ann.read(LONG))) == before

        computed = model.stats().computed_tokens
        assert reuse(bob) == cached
        assert model.stats().computed_tokens - computed >= cold


def test_a_deletion_in_mid_answer_leaves_no_copy(long_folder, tmp_path):
    endless = {"max_new_tokens": 200_000, "ignore_eos": True, "stream": True}
    with serving(long_folder, store=tmp_path) as server:
        path = server.read(SECRET)
        with server.start("/v1/ask", questions="Which code?", **endless) as stream:
            receive_until(stream, b"data: ")
            assert server.http.delete(path).status_code == 200
        server.wait_until_idle()
        assert server.model.stats().held_kv_bytes == 0
    assert files_holding(tmp_path, "zyxquagga") == []


def test_a_refused_or_dropped_question_does_not_keep_a_deleted_document(llama_folder):
    gc.disable()
    try:
        with serving(llama_folder) as server:
            path = server.read(DOC)
            server.refusal(f"{path}/ask", questions=" ")
            server.refusal(f"{path}/choose", questions=QUESTION, options=[""])
            server.refusal(f"{path}/extract", json_schema={})
            body = {"max_new_tokens": 3000, "n": 8, "ignore_eos": True, "stream": True}
            with server.start(f"{path}/ask", questions=QUESTION, **body) as stream:
                receive_until(stream, b"data: ")
            server.wait_until_idle()
            assert server.http.delete(path).status_code == 200
            assert server.model.stats().held_kv_bytes == 0
    finally:
        gc.enable()
