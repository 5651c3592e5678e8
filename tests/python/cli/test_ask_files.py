"""`kvfork ask` on documents as people have them: files, folders and long texts."""

from dataclasses import asdict
from pathlib import Path

import pytest
import tiny_models
from sample_files import write_docx, write_pdf

import kvfork

PAGES = ["The fee is 900 pounds a month.", "The tenant pays for heating. The roof is red."]
HEATING = "Who pays for heating?"


@pytest.fixture
def folder(in_own_folder):
    Path("docs/old").mkdir(parents=True)
    write_pdf("docs/lease.pdf", PAGES)
    Path("docs/old/mill.txt").write_text("The mill grinds barley on Mondays.")
    return Path("docs")


def sourced_from(outcome):
    return [[source["document"] for source in each] for each in outcome.column("sources")]


def test_a_source_names_its_document_and_page(ask, llama, folder):
    answer = llama.read(folder / "lease.pdf").ask(HEATING, max_new_tokens=6, sources=1)
    (source,) = answer.sources
    (record,) = ask("docs/lease.pdf", HEATING, "--sources", "--json").records
    assert (record["text"], record["sources"]) == (answer.text, [asdict(source)])
    shown = ask("docs/lease.pdf", HEATING, "--sources").out.splitlines()[-1]
    assert shown == f'Source (lease.pdf, page 2): "{source.text}"'
    assert "sources" not in ask("docs/lease.pdf", HEATING, "--json").records[0]


@pytest.mark.parametrize("name", ["a.docx", "a.html"])
def test_a_format_is_read_for_its_text(ask, llama, name):
    write_docx("a.docx", PAGES)
    Path("a.html").write_text(f"<!-- The fee is 5. --><p>{PAGES[0]}</p>")
    answer = llama.read(kvfork.read_file(name).text).ask("Why?", max_new_tokens=6)
    assert ask(name, "Why?", "--json").column("logprobs") == [answer.logprobs]


def test_an_answer_goes_on_from_its_start(ask, llama, folder):
    document = llama.read(folder / "lease.pdf")
    answer = document.ask("Fee?", max_new_tokens=6, answer_start="It is £")
    call = ("docs/lease.pdf", "Fee?", "--answer-start", "It is £")
    assert ask(*call, "--json").column("logprobs") == [answer.logprobs]
    assert ask(*call).out.startswith("It is £")


def test_only_a_marked_line_follows_up(ask, llama, folder):
    lines = ["+ Alone?", "Who pays?", "+ Why?", "+And then?", "+44 or not?", "+ Sure?"]
    outcome = ask("docs/lease.pdf", "--json", stdin="\n".join(lines))
    questions = ["Alone?", "Who pays?", "Why?", "And then?", "+44 or not?", "Sure?"]
    assert outcome.column("question") == questions
    assert outcome.err.count("no answer to go on from") == 1

    document, answers = llama.read(folder / "lease.pdf"), []
    for question, seen in zip(questions, [[], [], [1], [1, 2], [], [4]], strict=True):
        history = [(questions[i], answers[i]) for i in seen]
        answers.append(document.ask(question, history=history, max_new_tokens=6))
    assert outcome.column("logprobs") == [answer.logprobs for answer in answers]


def test_a_folder_is_searched_and_its_sources_are_always_shown(ask, folder):
    outcome = ask("docs", HEATING, "When is barley ground?", "--json")
    assert sourced_from(outcome) == [["lease.pdf"], ["old/mill.txt"]]
    assert "only the passages found" in outcome.err
    assert "kvfork extract" in outcome.err
    assert "Source (lease.pdf, page 2)" in ask("docs", HEATING).out


def test_a_follow_up_in_a_folder_stays_with_its_passage(ask, folder):
    outcome = ask("docs", "--json", stdin="When is barley ground?\n+ Why?\n")
    assert outcome.column("error") == [None, None]
    first, second = outcome.column("prompt_tokens")
    assert second > first


def test_a_bad_file_in_a_folder_costs_only_itself(ask, folder):
    (folder / "broken.pdf").write_bytes(b"%PDF-1.4\n")
    outcome = ask("docs", HEATING, "--json", status=1)
    assert sourced_from(outcome) == [["lease.pdf"]]
    assert "error: docs/broken.pdf" in outcome.err


def test_a_folder_with_nothing_to_read_is_an_error(ask):
    Path("docs").mkdir()
    assert "no document in docs" in ask("docs", "Why?", "-m", "./never-loaded", status=1).err
    Path("docs/empty.txt").touch()
    assert "no file in docs could be read" in ask("docs", "Why?", status=1).err


def test_a_kept_library_follows_its_folder(ask, folder):
    Path("docs/questions.txt").write_text("When was barley ground?")
    call = ("docs", "--questions", "docs/questions.txt", "--json")
    call += ("--library", "docs/kept.db", "--store", "docs/store")
    assert "2 files (2 added)" in ask(*call).err
    again = ask(*call)
    assert "2 files (2 unchanged)" in again.err
    assert sourced_from(again) == [["old/mill.txt"]]

    (folder / "old/mill.txt").unlink()
    (folder / "farm.txt").write_text("A long way off, a farm that nobody has seen grows barley.")
    assert sourced_from(ask(*call)) == [["farm.txt"]]

    Path("copy").mkdir()
    Path("copy/farm.txt").write_text("It grows barley no more.")
    assert "(1 replaced)" in ask("copy", *call[1:]).err


def test_a_long_text_is_read_only_where_the_question_leads(ask, run):
    paragraphs = [tiny_models.prose(60, seed) + "." for seed in range(120)]
    paragraphs[70] = "Zebras graze by the quay."
    Path("long.txt").write_text(text := "\n\n".join(paragraphs))
    outcome = ask("long.txt", "Zebras graze?", "--json")
    assert "long.txt is too long" in outcome.err
    ((source,),) = outcome.column("sources")
    assert paragraphs[70] in source["text"] == text[source["start"] : source["end"]]

    tokens = run("store", "list", "--json").column("tokens")
    assert 0 < sum(tokens) < 4096
    run("store", "verify")
    run("store", "remove", "--all")
    assert not list(kvfork.Store().folder.iterdir())


def test_a_text_that_leaves_no_room_for_an_answer_is_searched(ask, llama):
    Path("a.txt").write_text(text := tiny_models.prose(300))
    tokens = len(llama.read(text).prefix)
    call = ("a.txt", "Who pays?", "--context-length")
    assert "too long" in ask(*call, tokens + 40).err
    assert "too long" not in ask(*call, 2 * tokens, "--max-new-tokens", 10**6, "--regex", "a").err


def test_a_document_and_its_name_cannot_send_control_codes(ask):
    Path("docs").mkdir()
    Path("docs/a\x1b[2J\nb.txt").write_text(
        "Zebras \x1b]0;x\x07 graze\nby the quay. " + "Hm. " * 30
    )
    Path("docs/\x1b[1mbad.pdf").touch()
    outcome = ask("docs", "Do zebras graze?", status=1)
    assert not {"\x1b", "\x07"} & set(outcome.out + outcome.err)
    assert outcome.out.splitlines()[-1].startswith(r'Source (a\x1b[2J b.txt): "Zebras \x1b]0;x')


def test_every_file_that_failed_is_named(ask, folder):
    for number in range(25):
        (folder / f"{number}.txt").touch()
    assert ask("docs", HEATING, status=1).err.count(".txt is empty") == 25


def test_the_commands_own_files_stay_out_of_its_library(ask, llama, folder):
    Path("docs/questions.txt").write_text(HEATING)
    outcome = ask("docs", "--questions", "docs/questions.txt", "--library", "kept.db")
    assert "docs/questions.txt is not read as a document" in outcome.err
    assert llama.library("kept.db").names() == ["lease.pdf", "old/mill.txt"]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_nothing_is_appended_to_a_document_in_the_folder(spawn, folder, stream):
    before = (path := folder / "old/mill.txt").read_bytes()
    with path.open("ab") as file:
        assert spawn("ask", "docs", "Why?", "-m", "./never-loaded", **{stream: file}).wait() == 2
    assert path.read_bytes() == before
