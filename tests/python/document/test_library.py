"""A library finds the passage, reads only that, and forgets a text for good."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
import tiny_models
from sample_files import write_pdf
from support import BRIEF, bits, computed

import kvfork
from kvfork._document.catalogue import database

FILLER = "\n\n".join(tiny_models.prose(120, seed) for seed in range(40))
ZEBRA = "The zebra costs 40 crowns."
LONG = f"{FILLER}\n\n{ZEBRA}\n\n{FILLER}"  # Several times either model's context.
QUESTION = "What does the zebra cost?"
SCHEMA = {"properties": {"cost": {"enum": [40, 50], "description": QUESTION}}}


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(database, "_SETTINGS", database._SETTINGS + "PRAGMA synchronous = OFF;")


def holders(folder, word):
    return [x.name for x in folder.rglob("*") if x.is_file() and word.encode() in x.read_bytes()]


def test_a_question_reads_one_passage_and_is_answered_as_that_document_answers(model):
    library = model.library()
    _, work = computed(model, lambda: library.put(LONG, name="long"))
    assert work == 0
    answer, work = computed(model, lambda: library.ask("Which zebra?", **BRIEF))
    (passage,) = library.search("zebra")
    assert ZEBRA in passage.text == LONG[passage.start : passage.end]
    assert work < len(model.tokenize(LONG)) / 15
    assert bits(answer) == bits(model.read(passage.text).ask("Which zebra?", **BRIEF))
    assert library["long"].ask("Which zebra?", **BRIEF) == answer
    (source,) = answer.sources
    assert (source.document, source.text) == ("long", LONG[source.start : source.end])


def test_the_bits_are_the_same_alone_in_a_batch_and_from_a_store(llama, llama_folder, tmp_path):
    questions = [QUESTION, "Who repaired the mill?", "Do owls hunt?"]
    settings = BRIEF | {"repetition_penalty": 1.5}
    library = llama.library(tmp_path / "a.db")
    library.put(LONG, name="long")
    library.put("Owls hunt at night. Who repaired the mill?", name="short")
    expected = [library.ask(question, **settings) for question in questions]
    work = []
    for _ in range(2):
        with kvfork.load(llama_folder, store=tmp_path / "store", threads=1) as model:
            assert model.library(tmp_path / "a.db").ask(questions, **settings) == expected
            work.append(model.stats().computed_tokens)
            assert model.stats().held_kv_bytes == 0
    assert work[1] < work[0] / 3


def test_a_passage_is_narrowed_to_fit_a_small_context(llama_folder):
    with kvfork.load(llama_folder, context_length=192) as model:
        library = model.library()
        library.put(f"{tiny_models.prose(130)}. {ZEBRA} {tiny_models.prose(130, 1)}", name="a")
        assert "zebra" in library.ask("Which zebra?", **BRIEF).sources[0].text


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("LEASES ending", ["acme", "bolt"]),
        ("When does the Bolt lease end?", ["bolt", "acme"]),
        ("What is in the cafe?", ["french"]),
        ("租金是多少", ["chinese"]),
        ("किराया", ["hindi"]),
        ('text: NOT "café* OR (NEAR/2 ^ \0 {', ["french"]),
        ("", []),
        ("?! €", []),
    ],
)
def test_a_query_is_words_in_any_script_and_never_syntax(gpt2, query, expected):
    library = gpt2.library()
    texts = {"acme": "The lease ends in May.", "bolt": "The lease ends in June, they say."}
    texts |= {
        "french": "Un café",
        "chinese": "每月租金为四十元。",
        "hindi": "मासिक किराया चालीस है।",
    }
    for name, text in texts.items():
        library.put(text, name=name)
    assert [source.document for source in library.search(query)] == expected


def test_a_question_that_names_a_document_is_answered_from_it(model):
    library = model.library()
    for name, month in (("acme_lease.pdf", "May"), ("Bolt lease.pdf", "June")):
        library.put(f"The lease ends in {month}, when the harvest is in.", name=name)
    questions = [f"When does the {name} lease end in the harvest?" for name in ("Acme", "Bolt")]
    answers = library.ask(questions, **BRIEF)
    assert [answer.sources[0].document[:4] for answer in answers] == ["acme", "Bolt"]


def test_documents_narrows_a_search(gpt2):
    library = gpt2.library()
    for name in "abc":
        library.put(f"{ZEBRA} It is {name}.", name=name)
    assert [s.document for s in library.search("zebra", documents=["c", "b"])] == ["b", "c"]
    assert [s.document for s in library.search("zebra", documents="c")] == ["c"]
    assert library.search("zebra", documents=[]) == []
    assert len(library.search("zebra", k=2)) == 2
    with pytest.raises(KeyError, match="^the library has no document 'd'"):
        library.search("zebra", documents=["a", "d"])


def test_a_word_that_is_spelled_otherwise_is_found_by_its_start(gpt2):
    library = gpt2.library()
    library.put("Owls hunt.", name="owls")
    library.put("Septicaemic plague spreads in blood.", name="plague")
    expected = library["plague"].ask("What is septicemia?", **BRIEF)
    assert library.ask("What is septicemia?", **BRIEF) == expected


def test_a_question_that_finds_nothing_fails_alone(gpt2):
    library = gpt2.library()
    library.put(ZEBRA, name="a")
    with pytest.raises(kvfork.InputError, match="Row 1: no passage"):
        library.ask([QUESTION, "Summarise"])
    found, lost, empty = library.ask([QUESTION, "Summarise", " "], errors="return", **BRIEF)
    assert (found.error, lost.finish_reason, empty.finish_reason) == (None, "error", "error")
    assert bits(library["a"].ask("Summarise", **BRIEF)) == bits(
        gpt2.read(ZEBRA).ask("Summarise", **BRIEF)
    )


def test_a_folder_goes_on_past_a_bad_file_and_skips_what_is_unchanged(gpt2, tmp_path):
    (tmp_path / "sub").mkdir()
    write_pdf(tmp_path / "sub" / "a.pdf", ["Owls hunt.", ZEBRA])
    (tmp_path / "b.txt").write_text("The boat is green.")
    (tmp_path / "bad.pdf").write_bytes(b"%PDF-1.4 cut")
    library = gpt2.library(tmp_path / "inside.db")
    with pytest.raises(kvfork.InputError, match=r"(?s)1 of 3 files.*bad\.pdf"):
        library.put(tmp_path)
    assert library.names() == ["b.txt", "sub/a.pdf"]
    assert gpt2.library(tmp_path / "inside.db").ask(QUESTION, **BRIEF).sources[0].page == 2

    (tmp_path / "b.txt").write_text("The boat is red.")
    outcomes = {put.name: put.status for put in library.put(tmp_path, errors="return")}
    assert outcomes == {"b.txt": "replaced", "bad.pdf": "failed", "sub/a.pdf": "unchanged"}
    assert (library["b.txt"].text, library.search("green")) == ("The boat is red.", [])


def test_a_doubt_is_named_at_every_put(gpt2, tmp_path):
    (tmp_path / "a.txt").write_bytes("Un café à Noël.".encode("cp1252"))
    (tmp_path / "questions.txt").write_text("Why?")
    library = gpt2.library()
    for status in ("added", "unchanged"):
        with pytest.warns(UserWarning, match="a.txt.*Windows-1252"):
            puts = library.put(tmp_path, exclude=[tmp_path / "questions.txt"])
        assert puts == [kvfork.Put("a.txt", status)]


def test_a_file_never_replaces_its_namesake_from_another_folder(gpt2, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "lease.txt").write_text(f"It is {folder}.")
    library = gpt2.library()
    library.put(tmp_path / "a")
    with pytest.raises(kvfork.InputError, match="would replace 'lease.txt'"):
        library.put(tmp_path / "b" / "lease.txt")
    assert [put.name for put in library.put(tmp_path / "b", name="b")] == ["b/lease.txt"]

    (tmp_path / "a").rename(tmp_path / "moved")
    assert library.put(tmp_path / "moved")[0].status == "unchanged"
    shutil.copytree(tmp_path / "b", tmp_path / "a")
    with pytest.raises(kvfork.InputError, match="which came from .*moved"):
        library.put(tmp_path / "a")
    shutil.rmtree(tmp_path / "moved")
    assert library.put(tmp_path / "b" / "lease.txt").status == "replaced"


@pytest.mark.parametrize("replaces", [False, True])
@pytest.mark.parametrize("knows_the_store", [False, True])
def test_no_file_holds_a_text_that_has_gone(gpt2, gpt2_folder, tmp_path, replaces, knows_the_store):
    with kvfork.load(gpt2_folder, store=tmp_path / "store") as model:
        library = model.library(tmp_path / "a.db")
        library.put(LONG, name="long")
        library.put("A kingfisher dives.", name="other")
        library.ask(["Which zebra?", "Which kingfisher?"], **BRIEF)
        assert len(holders(tmp_path, "zebra")) == 2
        library = library if knows_the_store else gpt2.library(tmp_path / "a.db")
        library.put("A horse.", name="long") if replaces else library.remove("long")
        assert holders(tmp_path, "ebra") == []
        assert len(holders(tmp_path, "kingfisher")) == 2
        assert [source.document for source in library.search("zebra kingfisher")] == ["other"]


def test_no_word_is_left_in_the_index_among_many_changes(gpt2, tmp_path):
    library = gpt2.library(tmp_path / "a.db")
    # The index drops a word's shared start, so each ends with a mark of its own.
    texts = [" ".join(f"w{n}q{i}q" for n in range(40 * (1 + i % 7))) for i in range(60)]
    for i, text in enumerate(texts):
        library.put(text, name=f"{i % 20}")
        assert library.search(f"w0q{i}q")[0].document == f"{i % 20}"
        assert i < 20 or holders(tmp_path, f"q{i - 20}q") == []


def test_a_passage_that_is_stored_as_its_document_goes_is_erased(gpt2_folder, tmp_path):
    with kvfork.load(gpt2_folder, store=tmp_path / "store") as model:
        library = model.library(tmp_path / "a.db")
        library.put(ZEBRA, name="a")
        library.ask(QUESTION, progress=lambda *_: "a" in library and library.remove("a"), **BRIEF)
        assert holders(tmp_path, "zebra") == []


KILLED_PUT = """
import os, sys, kvfork
from kvfork._document.catalogue import tables
def insert(*arguments, insert=tables.insert):
    insert(*arguments)
    os.kill(os.getpid(), 9)
tables.insert = insert
kvfork.load(sys.argv[1]).library(sys.argv[2]).put("A horse. " * 600_000, name="a")
"""


def test_a_process_that_is_killed_in_a_put_leaves_the_old_version(gpt2, gpt2_folder, tmp_path):
    library = gpt2.library(tmp_path / "a.db")
    library.put(LONG, name="a")
    before = library.search("zebra"), (tmp_path / "a.db").stat().st_size
    killed = subprocess.run([sys.executable, "-c", KILLED_PUT, gpt2_folder, tmp_path / "a.db"])
    assert killed.returncode == -signal.SIGKILL
    assert (tmp_path / "a.db").stat().st_size > before[1]  # It had begun to write.
    assert (library["a"].text, library.search("zebra")) == (LONG, before[0])
    assert [file.name for file in tmp_path.iterdir()] == ["a.db"]


def test_a_fork_waits_for_another_threads_transaction(gpt2, tmp_path):
    library, is_inside = gpt2.library(tmp_path / "a.db"), threading.Event()
    library.put(ZEBRA, name="a")

    def linger():
        with library._collection.catalogue.database.writing():
            is_inside.set()
            time.sleep(0.1)

    threading.Thread(target=linger).start()
    is_inside.wait()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(library.names() != ["a"])
    assert os.waitpid(child, 0)[1] == 0


def test_extract_reads_a_short_document_whole_and_a_long_one_by_passages(model):
    library, short = model.library(), f"{tiny_models.prose(400)}. {ZEBRA}"
    library.put(LONG, name="long")
    library.put(short, name="short")
    long, found = library.extract(SCHEMA)
    assert (long.document, found.document) == ("long", "short")
    assert ZEBRA in long.sources["cost"].text
    assert found == model.read(kvfork.FileText("short", short)).extract(SCHEMA)
    assert library["long"].extract(SCHEMA) == long


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda library: library.put("Some text."), "needs a name"),
        (lambda library: library.put("lease.pdf", name="a"), r"pass Path\(name\)"),
        (lambda library: library.put(" ", name="a"), "empty"),
        (lambda library: library.put([1, 2], name="a"), "a text, or the Path"),
        (lambda library: library.put("A.", name="a" * 5000), "may have 4,096"),
        (lambda library: library.put(Path("missing.pdf")), "missing.pdf: No such file"),
        (lambda library: library.ask("Why?"), "no document to ask"),
        (lambda library: library.remove("a"), "no document 'a'"),
        (lambda library: library["a"], "no document 'a'"),
        (lambda library: library.ask("Why?", max_tokens=1), "use max_new_tokens"),
    ],
)
def test_bad_input_is_refused_and_makes_no_file(gpt2, tmp_path, call, message):
    with pytest.raises(kvfork.InputError, match=message):
        call(gpt2.library(tmp_path / "a.db"))
    assert list(tmp_path.iterdir()) == []


def test_another_kind_of_file_is_no_library(gpt2, tmp_path):
    (tmp_path / "a.txt").write_text("x")
    (tmp_path / "b.txt").write_text(LONG)
    with closing(sqlite3.connect(tmp_path / "b.db")) as other:
        other.execute("CREATE TABLE mine (a)")
    for path in (tmp_path, tmp_path / "a.txt", tmp_path / "b.txt", tmp_path / "b.db"):
        with pytest.raises(kvfork.Error, match="is a folder|is not kvfork's"):
            gpt2.library(path)


def test_a_library_of_the_first_release_opens(gpt2, tmp_path):
    """It was written by the release that brought libraries, and is never made again."""
    sample = Path(__file__).parents[2] / "data" / "catalogue-format-2.sqlite"
    library = gpt2.library(shutil.copy(sample, tmp_path))
    assert library.names() == ["lease", "owls"]
    assert library.search("tenant") == [kvfork.Source("lease", "The tenant pays 40 €.", 0, 21, 1)]
    assert library.put("Owls hunt at night.", name="owls").status == "unchanged"
