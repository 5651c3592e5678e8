"""Files as multipart/form-data, and new versions by PUT."""

import gc
import logging
import os
import select
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import sample_files
from serving import PATIENCE, files_holding, receive_until, serving, two_owners, wait_until
from support import BRIEF, DOC, QUESTION

import kvfork
from kvfork.server.limits import THREADS, Limits
from kvfork.server.routes import documents

PAGES = ["The mill is let to Bo.", "The rent is forty pounds."]
LEASE = ("lease.pdf", sample_files.pdf_bytes(PAGES))
OWLS = ("owls.txt", b"Owls hunt.")
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
FILE_PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\nOwls.\r\n'


def upload(client, file, path="/v1/documents", status=200, **fields):
    method = "POST" if path == "/v1/documents" else "PUT"
    response = client.http.request(method, path, files={"file": file}, data=fields)
    assert response.status_code == status, response.text
    return response.json() if status == 200 else response.json()["error"]


def path_of(document):
    return f"/v1/documents/{document['id']}"


def test_a_files_text_and_pages_are_the_readers_and_outlive_a_restart(llama_folder, tmp_path):
    expected = kvfork.read_file(LEASE[1], name="lease.pdf")
    with serving(llama_folder, store=tmp_path) as server:
        made = upload(server, LEASE, instructions="Be brief.")
        assert (made["name"], made["warnings"]) == ("lease.pdf", [])
    with serving(llama_folder, store=tmp_path) as server:
        whole = server.get(path_of(made))
        assert (whole["text"], whole["instructions"]) == (expected.text, "Be brief.")
        assert whole["page_starts"] == [0, expected.text.index(PAGES[1])]
        (found,) = server.post("/v1/search", query="rent", k=1)["data"]
        assert found["page"] == (1 if found["start"] == 0 else 2)


def test_an_upload_can_be_named_decoded_and_streamed(server):
    fields = {"name": "Сова", "encoding": "cp1251", "stream": "true"}
    file = ("../ночь.txt", "Сова охотится.".encode("cp1251"))
    response = server.http.post("/v1/documents", files={"file": file}, data=fields)
    *reports, document = server.events_in(response)
    assert reports[-1]["done"] == document["tokens"]
    whole = server.get(path_of(document))
    assert (whole["name"], whole["text"]) == ("Сова", "Сова охотится.")
    assert upload(server, ("ночь.txt", b"Owls."))["name"] == "ночь.txt"


def test_a_readers_warning_is_for_the_client_and_not_the_log(server, caplog, recwarn):
    file = ("secret.pdf", sample_files.pdf_bytes([PAGES[0], sample_files.SCAN]))
    with caplog.at_level(logging.INFO, "kvfork.server"):
        warnings = upload(server, file)["warnings"]
    assert "secret" not in caplog.text + "".join(str(each.message) for each in recwarn)
    with pytest.warns(UserWarning, match="secret.pdf: page 2") as expected:
        kvfork.read_file(file[1], name=file[0])
    assert warnings == [str(each.message) for each in expected]


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (("scan.pdf", sample_files.pdf_bytes([sample_files.SCAN])), "is a scan"),
        (("cut.pdf", LEASE[1][:40]), "damaged"),
        (("cat.png", b"\x89PNG\r\n\x1a\n" + bytes(50)), "does not read"),
        (("nothing.txt", b""), "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(server, file, cause):
    error = upload(server, file, status=400)
    assert error["param"] == "file"
    assert file[0] in error["message"]
    assert cause in error["message"]


def test_a_form_cannot_name_a_file_of_the_servers(server, tmp_path):
    secret = tmp_path / "secret.txt"
    secret.write_text("The code is 1234.")
    assert "send the file itself" in upload(server, (None, str(secret)), status=400)["message"]
    assert upload(server, OWLS, status=400, url=secret.as_uri())["param"] == "url"
    assert "is empty" in upload(server, (str(secret), b""), status=400)["message"]
    assert upload(server, (str(secret), b"Owls."))["preview"] == "Owls."


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "JSON object"),
        (b"secret", "not multipart/form-data"),
        (FILE_PART, "ends early"),
        (b"--b--\r\n", "file"),
        (FILE_PART * 2 + b"--b--\r\n", "file is given twice"),
        (FILE_PART.replace(b"a.txt", b"a" * 257) + b"--b--\r\n", "256"),
        (FILE_PART.replace(b"a.txt", b"") + b"--b--\r\n", "name"),
        (FILE_PART.replace(b'"file"', b'"name"') + b"--b--\r\n", "name"),
        (b"--b\r\nContent-Type: text/plain\r\n\r\na\r\n--b--\r\n", "multipart/form-data"),
    ],
    ids=range(9),
)
def test_a_malformed_form_is_a_400(server, content, message, caplog):
    response = server.http.post("/v1/documents", content=content, headers=FORM)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]
    assert caplog.messages == []


def test_only_uploads_take_a_form(server):
    assert server.http.post("/v1/search", files={"file": OWLS}).status_code == 415


def test_another_sites_form_is_refused(server):
    """A browser sends such a form without asking first."""
    path, before = server.read("Say yes."), server.get("/v1/documents")
    for method, url in [("POST", "/v1/documents"), ("PUT", path)]:
        for origin in ("https://site.example", "null"):
            file, headers = {"file": ("new.txt", b"New.")}, {"Origin": origin}
            response = server.http.request(method, url, files=file, headers=headers)
            assert response.json()["error"]["code"] == "foreign_origin"
    assert server.get("/v1/documents") == before
    own = server.http.post("/v1/documents", files={"file": OWLS}, headers={"Origin": server.url})
    assert own.status_code == 200


def test_a_file_has_a_limit_of_its_own_and_is_never_on_the_disk(llama_folder, monkeypatch):
    large = ("large.pdf", sample_files.pdf_bytes(PAGES, more=[b"(%s)" % (b"a" * 2_000_000)]))
    with serving(llama_folder, limits=Limits(body_bytes=1000, upload_bytes=2_100_000)) as server:
        upload(server, LEASE)
        with monkeypatch.context() as patch:  # Every kind of temporary file is made by it.
            patch.setattr(os, "open", lambda *_, **__: pytest.fail("it opened a file"))
            assert upload(server, large)["preview"].startswith(PAGES[0])
        assert "--max-body" in upload(server, OWLS, status=413, instructions="a" * 1001)["message"]
        with start_form(server, 2_100_001) as connection:
            assert b"may have 2,100,000" in receive_until(connection, b"--max-upload")


def test_a_refused_file_does_not_linger_in_memory(server):
    size = 2_000_000
    form = FILE_PART.replace(b"a.txt", b"a.pdf") + bytes(size) + b"\r\n--b--\r\n"
    gc.disable()
    tracemalloc.start()
    try:
        with server.start_raw("/v1/documents", FORM | {"Content-Length": len(form)}, form) as sent:
            receive_until(sent, b"a.pdf")
        assert server.get("/health")
        assert tracemalloc.get_traced_memory()[0] < size
    finally:
        tracemalloc.stop()
        gc.enable()


def start_form(client, length):
    return client.start_raw("/v1/documents", FORM | {"Content-Length": length}, b"")


def test_an_owners_uploads_wait_unread_until_they_fit_the_limit_together(llama_folder):
    with two_owners(llama_folder, limits=Limits(upload_bytes=1000)) as (_, ann, bob):
        expecting = FORM | {"Content-Length": 600, "Expect": "100-continue"}
        with ann.start_raw("/v1/documents", expecting, b"") as first:
            receive_until(first, b"100 Continue")
            second = ann.start_raw("/v1/documents", expecting, b"")
            wait_until(lambda: ann.metric("requests_in_progress") == 2)
            assert upload(ann, OWLS)
            assert upload(bob, ("long.txt", b"Owls hunt. " * 60))
            assert select.select([second], [], [], 0)[0] == []
        with second:
            receive_until(second, b"100 Continue")


def test_an_owners_slow_files_take_one_thread_and_hold_up_nobody(llama_folder, monkeypatch):
    reading, go, read = [], threading.Event(), documents.read_with_doubts

    def slowly(data, *, name, encoding):
        if name == "slow.txt":
            reading.append(name)
            assert go.wait(PATIENCE)
        return read(data, name=name, encoding=encoding)

    monkeypatch.setattr(documents, "read_with_doubts", slowly)
    count = 2 * THREADS
    with two_owners(llama_folder) as (_, ann, bob), ThreadPoolExecutor(count) as pool:
        replies = [pool.submit(upload, ann, ("slow.txt", b"Owls.")) for _ in range(count)]
        wait_until(lambda: reading and bob.metric("requests_in_progress") == count)
        assert upload(bob, OWLS)
        assert bob.post("/tokenize", prompt="a" * 70_000)["tokens"]
        assert ann.post("/v1/completions", prompt="Hello", max_tokens=1)["choices"]
        assert len(reading) == 1
        go.set()
        assert all(reply.result() for reply in replies)


@pytest.mark.parametrize("stored", [False, True])
def test_put_keeps_the_id_and_nothing_of_the_old_text(llama_folder, llama, tmp_path, stored):
    old = "The code for the safe is zyxquagga."
    with serving(llama_folder, store=tmp_path if stored else None) as server:
        path = server.read(old, name="safe.txt")
        server.post("/v1/ask", questions="What is the code?", **BRIEF)
        assert bool(files_holding(tmp_path, "zyxquagga")) == stored

        assert path_of(upload(server, OWLS, path)) == path
        assert files_holding(tmp_path, "zyxquagga", "safe.txt") == []
        assert server.post("/v1/search", query="zyxquagga")["data"] == []
        assert [x["name"] for x in server.get("/v1/documents")["data"]] == ["owls.txt"]

        assert path_of(server.http.put(path, json={"text": DOC}).json()) == path
        (answer,) = server.post(f"{path}/ask", questions=QUESTION, **BRIEF)["data"]
        assert answer["logprobs"] == llama.read(DOC).ask(QUESTION, **BRIEF).logprobs

        assert server.read(old, name="safe.txt") != path
        assert server.get(path)["text"] == DOC


def test_a_put_that_is_refused_leaves_the_old_version(server):
    path = server.read("The miller sings.")
    assert upload(server, ("cut.pdf", LEASE[1][:40]), path, 400)
    assert server.http.put(path, json={"text": " "}).status_code == 400
    assert server.get(path)["text"] == "The miller sings."
    assert upload(server, OWLS, "/v1/documents/doc-0", 404)["param"] == "document_id"


def test_a_new_version_takes_the_old_ones_place_in_the_share(llama_folder):
    with serving(llama_folder, memory="2MB", limits=Limits(documents=1)) as server:
        path = server.read(DOC)
        assert upload(server, OWLS, status=400)["param"] == "file"
        assert server.http.put(path, json={"text": "Other " + DOC}).status_code == 200
        assert server.http.delete(path).status_code == 200
        assert server.model.stats().held_kv_bytes == 0


def test_a_put_that_its_client_leaves_changes_nothing(long_folder, tmp_path):
    with serving(long_folder, store=tmp_path) as server:
        path = server.read("Owls hunt.")
        files, computed = set(tmp_path.iterdir()), server.model.stats().computed_tokens
        with server.start(path, "PUT", text=[7] * 200_000):
            wait_until(lambda: server.model.stats().computed_tokens > computed)
        server.wait_until_idle()
        assert server.get(path)["text"] == "Owls hunt."
        assert set(tmp_path.iterdir()) == files
