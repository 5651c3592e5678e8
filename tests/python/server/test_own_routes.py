"""Documents, scores and branches over HTTP are the library's, to the bit."""

import json
import math
import re
from dataclasses import asdict

import pytest
import tiny_models
from serving import serving
from support import BRIEF, DOC, QUESTION

import kvfork
from kvfork.server.limits import Limits

QUESTIONS = [QUESTION, "Why?"]


def assert_same(found, result):
    """Every field that the two have, but for what depends on the cache. JSON has null for NaN."""
    expected = json.loads(json.dumps(asdict(result)), parse_constant=lambda _: None)
    names = (found.keys() & expected.keys()) - {"cached_tokens"}
    assert "logprobs" in names
    assert {name: found[name] for name in names} == {name: expected[name] for name in names}


def test_a_document_is_made_listed_opened_and_deleted(llama_folder):
    with serving(llama_folder) as server:
        made = server.post("/v1/documents", text=DOC, name="lease", instructions="Be brief.")
        again = server.post("/v1/documents", text=DOC, name="lease", instructions="Be brief.")
        other = server.post("/v1/documents", text="Owls\n hunt.")
        assert (made["cached_tokens"], again) == (0, made | {"cached_tokens": made["tokens"]})
        listed = server.get("/v1/documents")["data"]
        assert [(x["id"], x["name"]) for x in listed] == [
            (other["id"], None),
            (made["id"], "lease"),
        ]
        assert listed[0]["preview"] == "Owls hunt."

        for document in (other, made):
            path = f"/v1/documents/{document['id']}"
            assert server.get(path)["tokens"] == document["tokens"]
            assert server.http.delete(path).json() == {"id": document["id"], "deleted": True}
        assert server.http.delete(path).status_code == 404
        assert server.refusal(f"{path}/ask", 404, questions="Why?")["param"] == "document_id"
        assert server.model.stats().held_kv_bytes == 0


def test_reading_reports_its_progress_and_then_the_document(server):
    *reports, document = server.events("/v1/documents", text=tiny_models.prose(2000, seed=3))
    assert {(x["object"], x["total"]) for x in reports} == {
        ("document.progress", document["tokens"])
    }
    done = [report["done"] for report in reports]
    assert done == sorted(done)
    assert done[-1] == document["tokens"]


def test_answers_equal_the_librarys_streamed_or_not(server, llama):
    path, document = server.read(DOC), llama.read(DOC)
    settings = {"n": 2, "temperature": 1.0, "seed": 3, "top_logprobs": 2, **BRIEF}
    settings["history"] = [["Who pays?", "The tenant."]]
    expected = document.ask(QUESTIONS, **settings)
    answers = server.post(f"{path}/ask", questions=QUESTIONS, **settings)["data"]
    deltas = server.events(f"{path}/ask", questions=QUESTIONS, **settings)

    assert [(x["index"], x["sample"]) for x in answers] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    for answer in answers:
        place = answer["index"], answer["sample"]
        assert_same(answer, expected[place[0]][place[1]])
        assert answer["cached_tokens"] >= len(document.prefix)
        own = [delta for delta in deltas if (delta["index"], delta["sample"]) == place]
        assert "".join(delta["text"] for delta in own) == answer["text"]
        assert_same(own[-1]["result"], expected[place[0]][place[1]])


def test_an_answer_can_be_constrained(server):
    path = server.read(DOC) + "/ask"
    (year,) = server.post(path, questions="When?", regex="18[0-9]{2}")["data"]
    (flag,) = server.post(path, questions="Is it?", json_schema={"type": "boolean"})["data"]
    assert re.fullmatch("18[0-9]{2}", year["text"])
    assert isinstance(json.loads(flag["text"]), bool)


def test_choices_equal_the_librarys(server, llama):
    options = ["Yes", "No", "The miller's daughter"]
    found = server.post(server.read(DOC) + "/choose", questions=QUESTIONS, options=options)["data"]
    for choice, expected in zip(found, llama.read(DOC).choose(QUESTIONS, options), strict=True):
        assert_same(choice, expected)


@pytest.mark.parametrize(
    "options", [{}, {"context": "We drank some ", "top_logprobs": 2}, {"window": 64, "stride": 32}]
)
def test_scores_equal_the_librarys(gpt2_server, gpt2, options):
    texts = ["tea", DOC, [5, 6, 7]]
    found = gpt2_server.post("/v1/score", texts=texts, **options)["data"]
    for score, expected in zip(found, gpt2.score(texts, **options), strict=True):
        assert_same(score, expected)
        assert (score["logprobs"][0] is None) == math.isnan(expected.logprobs[0])


@pytest.mark.parametrize("candidates", [3, [[], [5], [6, [7, 8], " tea"]], {2: [9, " bread"]}, []])
def test_branches_equal_the_librarys(server, llama, candidates):
    found = server.post("/v1/branch", text="The baker sold", candidates=candidates, next_top=2)
    expected = llama.branch("The baker sold", candidates)
    assert found["index"] == expected.index.tolist()
    assert found["token_ids"] == expected.token_ids
    assert found["logprob"] == expected.logprob.tolist()
    assert found["text_token_ids"] == expected.text_token_ids
    ids, logprobs = expected.next_top(2)
    assert [[token for token, _ in top] for top in found["next_top"]] == ids.tolist()
    assert [[value for _, value in top] for top in found["next_top"]] == logprobs.tolist()


def test_with_a_store_documents_outlive_a_restart(llama_folder, tmp_path):
    with serving(llama_folder, store=tmp_path) as server:
        path = server.read(DOC, name="lease")
        listed = server.get("/v1/documents")
        (before,) = server.post(f"{path}/ask", questions=QUESTION, **BRIEF)["data"]

    with serving(llama_folder, store=tmp_path) as server:
        assert server.get("/v1/documents") == listed
        assert server.post(f"{path}/ask", questions=QUESTION, **BRIEF)["data"] == [before]
        assert server.model.stats().computed_tokens < 50


def test_a_document_whose_keys_were_evicted_is_read_again(llama_folder, tmp_path):
    with serving(llama_folder, store=tmp_path) as server:
        path = server.read(DOC)
        (before,) = server.post(f"{path}/ask", questions=QUESTION, **BRIEF)["data"]
        for entry in server.model.store.list():
            server.model.store.remove(entry)

    with serving(llama_folder, store=tmp_path) as server:
        assert server.post(f"{path}/ask", questions=QUESTION, **BRIEF)["data"] == [before]


def test_documents_cannot_crowd_out_requests(llama_folder):
    with serving(llama_folder, memory="2MB", limits=Limits(documents=2)) as server:
        server.read(DOC)
        computed = server.model.stats().computed_tokens
        error = server.refusal("/v1/documents", 413, text="Other " + DOC, stream=True)
        assert re.search(r"text has \d+ tokens.* memory holds \d+", error["message"])
        assert server.model.stats().computed_tokens - computed < 1000
        assert server.post("/v1/completions", prompt=DOC)["choices"]

        path = server.read("Owls hunt.")
        assert "limit is 2" in server.refusal("/v1/documents", text="Say yes.")["message"]
        assert server.read("Owls hunt.") == path


def test_a_hybrids_documents_count_their_states(hybrid_folder):
    with serving(hybrid_folder, memory="2MB") as server:
        info = server.model.info()
        for number in range(info.memory_budget // 2 // info.snapshot_bytes + 1):
            reply = server.http.post("/v1/documents", json={"text": f"Owl {number}"})
            if not reply.is_success:
                break
        assert (number > 0, reply.status_code) == (True, 413)
        assert "and snapshots as large as" in reply.text
        assert server.post("/v1/completions", prompt=DOC)["choices"]


def test_a_model_that_takes_no_vectors_is_served(llama_folder, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise kvfork.InputError("this model needs token ids")

    monkeypatch.setattr("kvfork._prefix.make.from_embeddings", refuse)
    with serving(llama_folder, store=tmp_path) as server:
        assert server.model.store.list() == []
        assert server.post(server.read("Owls hunt.") + "/ask", questions="Why?", **BRIEF)["data"]


def test_an_overflow_names_the_servers_flag(llama_folder):
    with serving(llama_folder, context_length=64) as server:
        message = server.refusal("/v1/score", texts=DOC)["message"]
        assert 'with "window". Or load the model with a --context-length of up to 4096' in message


def test_metrics_follow_the_work(llama_folder):
    with serving(llama_folder) as server:
        assert server.get("/health") == {"status": "ok"}
        path = server.read(DOC)
        tokens = server.get(path)["tokens"]
        server.post(f"{path}/ask", questions=QUESTIONS, **BRIEF)
        server.wait_until_idle()

        route = "POST /v1/documents/{document_id}/ask"
        assert server.metric("requests_total", route=route, status="200") == 1
        assert server.metric("time_to_first_token_seconds_count") == 1
        assert server.metric("generated_tokens_total") == 16
        assert server.metric("cached_tokens_total") >= 2 * tokens
        assert server.metric("documents") == 1
        assert server.metric("cache_bytes") >= server.metric("cache_held_bytes") > 1000 * tokens
