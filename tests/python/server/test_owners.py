"""Documents belong to an owner, whose keys may change."""

import shlex
from contextlib import closing

import pytest
from click.testing import CliRunner
from serve_process import SERVE, listening
from serving import Client, files_holding, serving
from support import DOC

from kvfork.cli import main
from kvfork.server.access import Access


def ids(server, key):
    with closing(Client(server.url, key)) as client:
        return [f"/v1/documents/{x['id']}" for x in client.get("/v1/documents")["data"]]


def upload(server, key, text=DOC, **fields):
    with closing(Client(server.url, key)) as client:
        return client.read(text, **fields)


def test_an_owners_keys_share_their_documents_and_may_be_replaced(llama_folder, tmp_path):
    access = Access(named_keys=[("ann", "secret-1"), ("ann", "secret-2"), ("bob", "secret-3")])
    with serving(llama_folder, store=tmp_path, access=access) as server:
        path = upload(server, "secret-1")
        assert (ids(server, "secret-2"), ids(server, "secret-3")) == ([path], [])
    access = Access(named_keys=[("ann", "secret-4")])
    with serving(llama_folder, store=tmp_path, access=access) as server:
        assert ids(server, "secret-4") == [path]
        assert (
            server.http.get(path, headers={"Authorization": "Bearer secret-1"}).status_code == 401
        )
    assert files_holding(tmp_path, "secret-") == []


def test_naming_a_key_brings_its_documents_to_the_owner(llama_folder, tmp_path, caplog):
    with serving(llama_folder, store=tmp_path, access=Access(["secret-1", "secret-2"])) as server:
        both = upload(server, "secret-1")
        assert upload(server, "secret-2") == both
        own = upload(server, "secret-2", "Owls hunt.")
    assert files_holding(tmp_path, "secret-") == []
    access = Access(named_keys=[("ann", "secret-1"), ("ann", "secret-2")])
    with serving(llama_folder, store=tmp_path, access=access) as server:
        assert ids(server, "secret-1") == [own, both]
        with closing(Client(server.url, "secret-1")) as ann:
            assert ann.http.delete(both).status_code == 200
    assert "no owner" not in caplog.text
    assert files_holding(tmp_path, DOC[:40]) == []


@pytest.mark.parametrize(("before", "now"), [(None, "new"), ("old", "new"), ("old", None)])
def test_start_up_says_how_to_give_documents_an_owner(llama_folder, tmp_path, caplog, before, now):
    store = tmp_path / "my store"
    with serving(llama_folder, store=store, access=Access([before] if before else [])) as server:
        path = upload(server, before)
    access = Access(named_keys=[("ann", now)] if now else [])
    with serving(llama_folder, store=store, access=access) as server:
        assert ids(server, now) == []
        (notice,) = caplog.messages
        assert notice.startswith("1 of the store's documents have no owner")
        advice = shlex.split(notice.split("`")[1].replace("NAME", "ann"))
        assert CliRunner().invoke(main, advice[1:]).exit_code == 0
        assert ids(server, now) == [path]


def test_the_variable_names_owners_and_a_plain_key_is_never_split(llama_folder):
    serve = [*SERVE, "-m", llama_folder, "--port=0", "--threads=1", "--api-key", "ann:k=3"]
    with (
        listening(serve, KVFORK_NAMED_KEY="ann k1\nann k2") as (_, url),
        closing(Client(url, "k=3")) as stranger,
    ):
        path = upload(stranger, "k1")
        assert (ids(stranger, "k2"), ids(stranger, "ann:k=3")) == ([path], [])
        assert stranger.http.get("/v1/documents").status_code == 401


@pytest.mark.parametrize(
    ("flags", "variable", "message"),
    [
        ([], "ann secret bob", "odd number of words"),
        (["--named-key", "-", "secret"], None, "NAME is up to 64"),
        (["--named-key", "ann", ""], None, "key is empty"),
        (["--named-key", "secret", "ann", "--api-key", "secret"], None, "is also a key"),
        ([], "ann secret bob secret", "one key two owners"),
        (["--no-api-key"], "ann secret", "--named-key"),
    ],
)
def test_a_slip_in_the_owners_is_refused_and_quotes_no_key(flags, variable, message, monkeypatch):
    monkeypatch.setattr("kvfork.server.running.listen", lambda *_: pytest.fail("it listened"))
    environment = {"KVFORK_NAMED_KEY": variable, "KVFORK_API_KEY": None}
    result = CliRunner().invoke(main, ["serve", *flags], env=environment, catch_exceptions=False)
    assert result.exit_code == 2
    assert message in result.stderr
    assert "secret" not in result.stderr.replace("kept secret", "")
