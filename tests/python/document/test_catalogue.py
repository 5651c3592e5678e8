"""The catalogue by itself: what it leaves on the disk, and files that it must not trust."""

import os
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

import kvfork
from kvfork._document.catalogue import database
from kvfork._document.catalogue.catalogue import Catalogue
from kvfork._document.catalogue.database import CatalogueError
from kvfork._document.catalogue.entries import Source, describe


def add(catalogue, text, owner="ann", name=None, **changes):
    source = Source(text)
    return catalogue.add(replace(describe(owner, name, source, 0), **changes), source, None)


@pytest.fixture
def file(tmp_path):
    add(Catalogue(tmp_path), "Owls hunt. " * 200)
    return tmp_path / "catalogue.sqlite"


def test_no_deleted_text_is_left_among_many_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_SETTINGS", database._SETTINGS + "PRAGMA synchronous = OFF;")
    catalogue, dice, kept = Catalogue(tmp_path), random.Random(0), {}
    for i in range(300):
        if kept and dice.random() < 0.45:
            mark = dice.choice(list(kept))
            assert catalogue.remove("ann", kept.pop(mark).id)
            (file,) = tmp_path.iterdir()
            assert mark.encode() not in file.read_bytes()
        else:
            kept[f"<{i}>"] = add(catalogue, f"<{i}>" * dice.choice([1, 3, 10, 30, 400]))
    assert catalogue.entries() == list(kept.values())[::-1]


@pytest.mark.parametrize("cached", [0, 2])
def test_prefix_files_make_way_for_a_deletion_on_a_full_disk(
    file, gpt2_folder, monkeypatch, cached
):
    store = file.parent
    with kvfork.load(gpt2_folder, store=store) as model:
        files = [model.prefix([5 + i] * 200).stored_at for i in range(cached)]
    for i, path in enumerate(files):
        os.utime(path, (i + 1, i + 1))
    catalogue, opening = Catalogue(store), database.Database._open
    (entry,) = catalogue.entries()

    def open_on_full_disk(self, write):
        if write and all(path.exists() for path in files):
            raise sqlite3.OperationalError("database or disk is full")
        return opening(self, write)

    monkeypatch.setattr(database.Database, "_open", open_on_full_disk)
    if cached:
        assert catalogue.remove("ann", entry.id)
        assert b"Owls" not in file.read_bytes()
        assert list(store.glob("*.kvf")) == files[1:]
    else:
        with pytest.raises(database.NoRoom, match="free some of its disk"):
            catalogue.remove("ann", entry.id)
        assert catalogue.entries() == [entry]


def test_no_text_is_in_a_page_that_sqlite_may_leave_unwiped(tmp_path):
    for length in (1, 20, 200, 250, 2000):
        add(Catalogue(tmp_path), "Owls" * length, name="Owls")
    data, size = (tmp_path / "catalogue.sqlite").read_bytes(), database.PAGE_BYTES
    pages = [data[start : start + size] for start in range(0, len(data), size)]
    leaves = [page for page in pages if page[0] == 13]  # The mark of a table's leaf.
    assert sum(page.count(b"doc-") for page in leaves) >= 5
    assert not any(b"Owls" in page for page in leaves)


def test_writers_with_connections_of_their_own_lose_nothing(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        added = list(pool.map(lambda i: add(Catalogue(tmp_path / "new"), f"{i // 2}"), range(24)))
    assert set(Catalogue(tmp_path / "new").entries()) == set(added)
    assert len(set(added)) == 12


def test_two_documents_with_one_id_both_reach_their_new_owner():
    catalogue = Catalogue(None)
    add(catalogue, "Owls", "ann", "a.txt", id="doc-1")
    add(catalogue, "Owls", "bob", "b.txt", id="doc-1")
    assert catalogue.reassign("bob", "ann") == 1
    assert sorted(entry.name for entry in catalogue.entries("ann")) == ["a.txt", "b.txt"]


def test_a_changed_letter_is_found(file):
    Catalogue(file.parent).verify()
    before, _, after = file.read_bytes().rpartition(b"Owls")
    file.write_bytes(before + b"Awls" + after)
    with pytest.raises(CatalogueError, match="the text of doc-.* has changed"):
        Catalogue(file.parent).verify()


def test_a_damaged_catalogue_is_named_and_can_be_erased(file):
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(CatalogueError, match="catalogue.sqlite is damaged"):
        Catalogue(file.parent).entries()
    Catalogue(file.parent).erase()
    assert not file.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [("user_version = 3", "newer kvfork"), ("application_id = 0", "not kvfork's")],
)
def test_a_newer_or_foreign_file_is_refused_untouched(file, change, message):
    with closing(sqlite3.connect(file)) as connection:
        connection.execute(f"PRAGMA {change}")
    before = file.read_bytes()
    with pytest.raises(CatalogueError, match=message):
        add(Catalogue(file.parent), "More")
    assert file.read_bytes() == before


def test_another_programs_file_is_not_erased(tmp_path):
    (tmp_path / "catalogue.sqlite").write_text("mine")
    with pytest.raises(CatalogueError, match="not kvfork's"):
        Catalogue(tmp_path).erase()
    assert (tmp_path / "catalogue.sqlite").read_text() == "mine"
