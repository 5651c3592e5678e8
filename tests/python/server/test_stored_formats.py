"""The documents that any release has stored are served whole, under their ids.

Each sample was written by its own server, on `tiny_models.write_gpt2`, and is never made again.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from serving import Client, files_holding, serving
from support import BRIEF, QUESTION

from kvfork.cli import main
from kvfork.server.access import Access

DATA = Path(__file__).parents[2] / "data"
OWLS, FERRY, RENT = (
    f"/v1/documents/doc-{digits}"
    for digits in (
        "fae9404c2fba4614fe16b184",
        "a9855de54e48146bf99a67c0",
        "89459ce0bf416811c662a499",
    )
)


@pytest.fixture
def records(tmp_path):
    return shutil.copytree(DATA / "store-json-records", tmp_path / "store")


def store_command(folder, *arguments, status=0):
    result = CliRunner().invoke(main, ["store", *arguments, "--store", str(folder)])
    assert result.exit_code == status, result.output
    return result


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_answers(client, path, document):
    (answer,) = client.post(f"{path}/ask", questions=QUESTION, **BRIEF)["data"]
    assert answer["logprobs"] == document.ask(QUESTION, **BRIEF).logprobs


def test_json_records_move_into_the_catalogue(gpt2_folder, gpt2, records):
    with serving(gpt2_folder, store=records) as server:
        assert not (records / "documents").exists()
        owls = server.get(OWLS)
        assert (owls["name"], owls["created"], owls["tokens"]) == ("owls.txt", 1798605679, 26)
        assert_answers(server, OWLS, gpt2.read("Owls hunt at night."))
        assert_answers(server, FERRY, gpt2.read(list(b"ferry")))
        assert server.read("Owls hunt at night.", name="owls.txt") == OWLS
        assert server.http.get(RENT).status_code == 404
        assert {server.http.delete(path).status_code for path in (OWLS, FERRY)} == {200}
    with (
        serving(gpt2_folder, store=records, access=Access(["key-of-ann"])) as server,
        closing(Client(server.url, "key-of-ann")) as ann,
    ):
        assert_answers(ann, RENT, gpt2.read("The tenant pays 40 €.", instructions="Say yes."))
        assert ann.http.delete(RENT).status_code == 200
    assert [file.name for file in records.iterdir()] == ["catalogue.sqlite"]
    assert files_holding(records, "Owls", "tenant", "102,101") == []


def test_a_migration_that_was_cut_short_goes_on(gpt2_folder, records, caplog):
    store_command(records, "assign", "--from", "61750ad11312", "--to", "ann")
    shutil.copytree(DATA / "store-json-records" / "documents", records / "documents")
    draft, damaged, notes = (
        records / "documents" / name
        for name in ("tmpab12cd34.part", f"doc-{'0' * 24}.json", "doc-1.json")
    )
    for file in (draft, damaged, notes):
        file.write_text('{"model":"tiny-gpt2","text":"Owls')
    with (
        serving(
            gpt2_folder, store=records, access=Access(named_keys=[("ann", "key-of-ann")])
        ) as server,
        closing(Client(server.url, "key-of-ann")) as ann,
    ):
        assert len(ann.get("/v1/documents")["data"]) == 1
    assert f"{damaged.name} cannot be read" in caplog.text
    assert set((records / "documents").iterdir()) == {damaged, notes}
    assert damaged.name in store_command(records, "verify", status=1).stderr
    store_command(records, "remove", "--damaged")
    assert set((records / "documents").iterdir()) == {notes}


def test_the_store_command_sees_json_records_and_changes_none_by_looking(records):
    before = contents(records)
    lines = map(json.loads, store_command(records, "list", "--json").stdout.splitlines())
    documents = {x["id"]: x["owner"] for x in lines if x["kind"] == "document"}
    assert documents == {OWLS[14:]: "-", FERRY[14:]: "-", RENT[14:]: "61750ad11312"}
    store_command(records, "verify")
    store_command(records, "remove", OWLS[14:], "doc-0", status=1)
    store_command(records, "assign", "--from", "bob", "--to", "ann", status=1)
    assert contents(records) == before

    store_command(records, "remove", OWLS[14:])
    assert files_holding(records, "Owls") == []
    assert len(files_holding(records, "The tenant pays")) == 2


def test_remove_all_takes_json_records_too(records):
    assert "3 documents" in store_command(records, "remove", "--all").stderr
    assert list(records.iterdir()) == []


def test_catalogue_1_is_served(gpt2_folder, gpt2, tmp_path):
    shutil.copy(DATA / "catalogue-format-1.sqlite", tmp_path / "catalogue.sqlite")
    store_command(tmp_path, "verify")
    with (
        serving(gpt2_folder, store=tmp_path, access=Access(named_keys=[("ann", "a")])) as server,
        closing(Client(server.url, "a")) as ann,
    ):
        paths = [f"/v1/documents/{x['id']}" for x in ann.get("/v1/documents")["data"]]
        fields = {"instructions": "Say yes.", "name": "rent.txt"}
        assert paths == [ann.read(list(b"ferry")), ann.read("The tenant pays 40 €.", **fields)]
        assert_answers(ann, paths[0], gpt2.read(list(b"ferry")))
        assert_answers(ann, paths[1], gpt2.read("The tenant pays 40 €.", instructions="Say yes."))
