from pathlib import Path

import pytest
import tiny_models

import kvfork


@pytest.fixture
def entries(llama_folder):
    """Two documents in the user's store, beside a file that is not the store's."""
    with kvfork.load(llama_folder, threads=1, store=True) as model:
        model.read(f"Owls \x1b[2J {tiny_models.prose(200, seed=1)}")
        model.read(f"Snow {tiny_models.prose(200, seed=2)}")
        (model.store.folder / "mine.kvf").write_text("mine")
        return model.store.list()


def names_left():
    return {path.name for path in kvfork.Store().folder.glob("*.kvf")}


def test_list_describes_each_file(run, entries):
    header, *lines = run("store", "list").out.splitlines()
    assert header.split()[:3] == ["NAME", "TOKENS", "SIZE"]
    assert [line.split()[:2] for line in lines] == [[e.name, f"{e.tokens:,}"] for e in entries]
    assert "Snow" in lines[0]
    assert lines[1].isprintable()
    assert run("store", "list", "--json").column("path") == [str(each.path) for each in entries]


@pytest.mark.parametrize("command", [["list"], ["verify"], ["remove", "--all"]])
def test_a_store_that_does_not_exist_is_empty_and_is_not_made(run, command):
    outcome = run("store", *command, "--store", "nowhere")
    assert (outcome.out, Path("nowhere").exists()) == ("", False)
    assert "0 files" in outcome.err


def test_remove_takes_the_start_of_a_name_or_a_path(run, entries):
    run("store", "remove", entries[0].name[:-6])
    assert names_left() == {entries[1].name, "mine.kvf"}
    run("store", "remove", entries[1].path)
    assert names_left() == {"mine.kvf"}


def test_a_slip_removes_nothing(run, entries):
    before = names_left()
    run("store", "remove", status=2)
    run("store", "remove", "", status=1)
    assert "'mine.kvf'" in run("store", "remove", entries[0].name, "mine.kvf", status=1).err
    assert names_left() == before


def test_remove_all_spares_other_files(run, entries):
    assert "removed 2 files" in run("store", "remove", "--all").err
    assert names_left() == {"mine.kvf"}


def test_verify_finds_one_flipped_bit(run, entries):
    assert run("store", "verify").out.count(": ok") == 2
    damaged, sound = entries
    data = bytearray(damaged.path.read_bytes())
    data[len(data) // 2] ^= 1
    damaged.path.write_bytes(data)

    outcome = run("store", "verify", "--json", status=1)
    assert [each["name"] for each in outcome.records if each["problem"]] == [damaged.name]
    run("store", "remove", "--damaged")
    assert names_left() == {sound.name, "mine.kvf"}


def test_info_shows_the_code_path_in_use(run, monkeypatch):
    monkeypatch.setenv("KVFORK_ISA", "scalar")
    lines = [" ".join(line.split()) for line in run("info").out.splitlines()]
    assert {f"version {kvfork.__version__}", "code path scalar", "devices cpu"} <= set(lines)
    assert f"threads {kvfork.system_info().threads}" in lines


def test_info_describes_a_model_on_request(run, llama, llama_folder):
    assert run("info", "--json").column("model") == [None]
    (described,) = run("info", "--json", "--model", llama_folder).column("model")
    assert described["fingerprint"] == llama.info().fingerprint
    assert described["fingerprint"] in run("info", "--model", llama_folder).out


def test_info_shows_snapshots_only_of_a_hybrid(run, llama_folder, hybrid_folder):
    assert "snapshot" not in run("info", "--model", llama_folder).out.split("tiny-llama")[1]
    shown = run("info", "--model", hybrid_folder, "--context-length", 99).out
    assert all(line in shown for line in ("context length  99", "snapshot size", "snapshot every"))
