"""With a store, what is acknowledged is on the disk, and what is deleted is nowhere on it."""

import resource
import shutil
import stat
from contextlib import closing

import pytest
import tiny_models
from click.testing import CliRunner
from serve_process import SERVE, listening
from serving import Client, files_holding, receive_until, serving, wait_until
from support import BRIEF, DOC, QUESTION

from kvfork.cli import main
from kvfork.server.access import Access
from kvfork.server.limits import Limits

SECRET = "The code for the safe is in the notebook."


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def ask(client, path):
    return client.post(f"{path}/ask", questions=QUESTION, **BRIEF)["data"][0]


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def test_deleting_leaves_no_copy_by_any_model_or_dtype(llama_folder, gpt2_folder, tmp_path):
    with serving(llama_folder, store=tmp_path) as server:
        path = server.read(SECRET, name="safe.txt", instructions="Never tell Bo.")
        other = server.read(DOC)
    with serving(gpt2_folder, store=tmp_path) as server:
        ask(server, path)
        server.model.prefix(SECRET)
    with serving(llama_folder, store=tmp_path, dtype="int8") as server:
        ask(server, path)
        assert len(files_holding(tmp_path, SECRET)) == 5
        assert server.http.delete(path).status_code == 200
        assert [entry.tokens for entry in server.model.store.list()] == [
            server.get(other)["tokens"]
        ]
    assert files_holding(tmp_path, SECRET, "safe.txt", "Never tell Bo.") == []


def test_deleting_takes_damaged_and_half_written_prefix_files_too(llama_folder, tmp_path):
    with serving(llama_folder, store=tmp_path) as server:
        path = server.read(SECRET)
        file = server.model.read(SECRET, instructions="Say yes.").prefix.stored_at
        file.write_bytes(file.read_bytes()[:-1])
        shutil.copy(file, tmp_path / f".kvfork-{'0' * 16}.partial")
        assert file in files_holding(tmp_path, SECRET)
        assert server.http.delete(path).status_code == 200
    assert files_holding(tmp_path, SECRET) == []


def test_an_upload_that_its_client_leaves_puts_nothing_in_the_store(long_folder, tmp_path):
    with serving(long_folder, store=tmp_path) as server:
        with server.start("/v1/documents", text=[7] * 200_000):
            wait_until(lambda: server.model.stats().computed_tokens > 1000)
        server.wait_until_idle()
    assert list(tmp_path.iterdir()) == []


def test_an_upload_that_a_shutdown_cuts_short_puts_nothing_in_the_store(long_folder, tmp_path):
    with serving(long_folder, store=tmp_path, limits=Limits(shutdown_seconds=0)) as server:
        connection = server.start("/v1/documents", text=[7] * 200_000)
        wait_until(lambda: server.model.stats().computed_tokens > 1000)
    with connection:
        assert receive_until(connection, b"shutting down").startswith(b"HTTP/1.1 503")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("which", ["--all", "doc-"])
def test_the_store_command_lists_and_removes_what_a_running_server_has(
    llama_folder, tmp_path, which
):
    with serving(llama_folder, store=tmp_path) as server:
        path = server.read(SECRET, name="safe\n.txt")
        row = command("store", "list", "--store", tmp_path).stdout.splitlines()[-1]
        assert row.startswith(path.rpartition("/")[2])
        assert row.endswith(f"safe .txt  {SECRET}")
        assert "1 document" in command("store", "remove", which, "--store", tmp_path).stderr
        assert files_holding(tmp_path, SECRET) == []
        assert server.refusal(f"{path}/ask", 404, questions=QUESTION)
        assert server.get(server.read(DOC))["text"] == DOC


@pytest.mark.parametrize("stored", [False, True])
def test_one_text_under_two_names_is_two_documents_that_share_their_keys(
    llama_folder, tmp_path, stored
):
    with serving(llama_folder, store=tmp_path if stored else None, memory="2MB") as server:
        first = server.read(DOC, name="a.txt")
        second = server.post("/v1/documents", text=DOC, name="b/a.txt")
        assert second["cached_tokens"] == second["tokens"]
        assert [x["name"] for x in server.get("/v1/documents")["data"]] == ["b/a.txt", "a.txt"]
        assert server.http.delete(first).status_code == 200
        assert [x["name"] for x in server.get("/v1/documents")["data"]] == ["b/a.txt"]
        assert len(list(tmp_path.glob("*.kvf"))) == stored
        server.model.clear_cache()
        assert ask(server, f"/v1/documents/{second['id']}")["cached_tokens"] >= second["tokens"]


def test_deleting_spares_another_owners_copy_and_tells_nothing_of_it(llama_folder, tmp_path):
    with (
        serving(llama_folder, store=tmp_path, access=Access(["ann", "bob"])) as server,
        closing(Client(server.url, "ann")) as ann,
        closing(Client(server.url, "bob")) as bob,
    ):
        bobs = bob.read(DOC)
        files = server.model.store.list()
        assert ann.http.delete(ann.read(DOC)).status_code == 200
        assert server.model.store.list() == files
        assert bob.get(bobs)["text"] == DOC


@pytest.mark.filterwarnings("ignore::kvfork.StoreWarning")
def test_text_counts_towards_the_limit_and_is_never_evicted(llama_folder, tmp_path):
    limit, texts = 1_000_000, [f"{i} {DOC}" for i in range(5)]
    ballast = {"chat_template_kwargs": {"unused": "x" * 220_000}}
    with serving(llama_folder, store=tmp_path, store_limit=limit) as server:
        paths = [server.read(DOC)]
        assert len(server.model.store.list()) == 1
        for text in texts[:4]:
            paths.append(server.read(text, **ballast))
            assert size_of(tmp_path) <= limit

        computed = server.model.stats().computed_tokens
        response = server.http.post("/v1/documents", json={"text": texts[4], **ballast})
        assert (response.status_code, response.headers["X-Should-Retry"]) == (507, "false")
        assert "limit is 1,000,000" in response.json()["error"]["message"]
        assert server.model.stats().computed_tokens == computed
        assert server.read(texts[0], **ballast) == paths[1]

        assert [server.get(path)["text"] for path in paths] == [DOC, *texts[:4]]
        assert ask(server, paths[0])["token_ids"]
        server.http.delete(paths[1])
        assert server.read(texts[4], **ballast)


def test_an_upload_that_the_disk_refuses_is_a_507_and_harms_no_other(llama_folder, tmp_path):
    serve = [*SERVE, "-m", llama_folder, "--port=0", "--threads=1", "--store", tmp_path]
    with listening(serve) as (process, url), closing(Client(url)) as client:
        kept = client.read("Owls hunt.")
        size = (tmp_path / "catalogue.sqlite").stat().st_size
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, size))
        assert client.refusal("/v1/documents", 507, text=SECRET + DOC)["code"] == "store_full"
        listed = client.get("/v1/documents")
        assert ask(client, kept)["token_ids"]
    assert files_holding(tmp_path, SECRET) == []
    with serving(llama_folder, store=tmp_path) as server:  # After SIGKILL.
        assert server.get("/v1/documents") == listed
        assert [x["preview"] for x in listed["data"]] == ["Owls hunt."]


def test_only_its_user_can_read_the_catalogue(llama_folder, tmp_path):
    with serving(llama_folder, store=tmp_path / "new") as server:
        server.read(SECRET)
    modes = [stat.S_IMODE((tmp_path / x).stat().st_mode) for x in ("new", "new/catalogue.sqlite")]
    assert modes == [0o700, 0o600]


def test_documents_stay_when_the_model_is_renamed_or_changed(
    llama_folder, gpt2_folder, gpt2, tmp_path
):
    store = tmp_path / "store"
    with serving(llama_folder, store=store) as server:
        path = server.read(DOC)
        before = ask(server, path)
    with serving(shutil.copytree(llama_folder, tmp_path / "renamed"), store=store) as server:
        assert ask(server, path) == before
    with serving(gpt2_folder, store=store) as server:
        document = gpt2.read(DOC)
        assert ask(server, path)["logprobs"] == document.ask(QUESTION, **BRIEF).logprobs
        assert server.get(path)["tokens"] == len(document.prefix)


def test_token_ids_are_not_asked_of_a_model_that_reads_them_otherwise(
    llama_folder, gpt2_folder, gpt2, tmp_path
):
    with serving(gpt2_folder, store=tmp_path) as server:
        path = server.read([*gpt2.tokenize("Owls hunt."), gpt2.vocab_size - 1])
    with serving(llama_folder, store=tmp_path) as server:
        assert "reads otherwise" in server.refusal(f"{path}/ask", questions=QUESTION)["message"]


def test_a_document_too_long_for_a_later_model_is_asked_by_its_passages(llama_folder, tmp_path):
    short = tiny_models.write_llama(tmp_path / "short", max_position_embeddings=96)
    with serving(llama_folder, store=tmp_path / "store") as server:
        path = server.read(DOC)
    with serving(short, store=tmp_path / "store") as server:
        assert ask(server, path)["token_ids"]
        error = server.refusal(f"{path}/choose", questions=QUESTION, options=["Yes", "No"])
        assert (error["param"], error["code"]) == ("document_id", "context_length_exceeded")
        assert server.get(path)["text"] == DOC
        assert server.http.delete(path).status_code == 200


@pytest.mark.parametrize("text", ["docs/acme.pdf", "https://site.example/a.txt", "a\0b"])
def test_an_uploaded_text_is_text_whatever_it_looks_like(llama_folder, tmp_path, text):
    with serving(llama_folder, store=tmp_path) as server:
        path = server.read(text)
    with serving(llama_folder, store=tmp_path) as server:
        assert server.get(path)["text"] == text
        assert ask(server, path)["token_ids"]
