import signal
from pathlib import Path

import pytest
import tiny_models

import kvfork
from kvfork.cli.terminal import printable

TEXT = f"Zoë’s lease\n{tiny_models.prose(300)}\n"
QUESTIONS = ["Who pays?", "When does it end?", "Why not?"]


@pytest.fixture(autouse=True)
def lease(in_own_folder):
    Path("lease.txt").write_text(TEXT, encoding="utf-8")


@pytest.fixture
def expected(llama):
    return llama.read(TEXT).ask(QUESTIONS, max_new_tokens=6)


def as_shown(answer):
    return printable(answer.text.lstrip()).removesuffix("\n") + "\n"


def test_one_answer_is_all_that_stdout_holds(ask, expected):
    outcome = ask("lease.txt", QUESTIONS[0])
    assert outcome.out == as_shown(expected[0])
    assert f"of {expected[0].prompt_tokens:,} prompt tokens reused" in outcome.err


def test_several_answers_come_in_order_under_their_questions(ask, expected):
    Path("questions.txt").write_text("\r\n\r\n".join(QUESTIONS[1:]), encoding="utf-16")
    outcome = ask("lease.txt", QUESTIONS[0], "--questions", "questions.txt")
    pairs = zip(QUESTIONS, expected, strict=True)
    assert outcome.out == "\n".join(f"{question}\n{as_shown(answer)}" for question, answer in pairs)


def test_json_has_the_librarys_results_and_the_document_is_reused(ask, llama, expected):
    outcome = ask("lease.txt", *QUESTIONS, "--json")
    assert outcome.column("question") == QUESTIONS
    assert outcome.column("text") == [answer.text for answer in expected]
    assert outcome.column("logprobs") == [answer.logprobs for answer in expected]
    assert min(outcome.column("cached_tokens")) >= len(llama.read(TEXT).prefix)


def test_instructions_and_settings_reach_the_model(ask, llama):
    flags = ["--instructions", "Be brief.", "--temperature", 1, "--seed", 3]
    document = llama.read(TEXT, instructions="Be brief.")
    answer = document.ask("Why?", max_new_tokens=6, temperature=1, seed=3)
    assert ask("lease.txt", "Why?", "--json", *flags).column("logprobs") == [answer.logprobs]


def test_either_the_document_or_the_questions_may_be_piped(ask, expected):
    texts = [answer.text for answer in expected]
    from_windows = TEXT.replace("\n", "\r\n").encode("cp1252")
    assert ask("-", *QUESTIONS, "--json", stdin=from_windows).column("text") == texts
    assert ask("lease.txt", "--json", stdin="\n".join(QUESTIONS)).column("text") == texts


def test_the_document_is_kept_by_default_and_not_read_again(ask):
    first = ask("lease.txt", "Why?")
    (entry,) = kvfork.Store().list()
    assert f"kept in {entry.path}" in first.err
    assert f" 0 reused, {entry.tokens:,} computed" in first.err
    second = ask("lease.txt", "Why?")
    assert f" {entry.tokens:,} reused, 0 computed" in second.err
    assert second.out == first.out


def test_the_store_can_be_moved_or_turned_off(ask):
    assert "kept in" not in ask("lease.txt", "Why?", "--no-store").err
    ask("lease.txt", "Why?", "--store", "mine")
    assert (len(kvfork.Store("mine").list()), kvfork.Store().list()) == (1, [])


def test_a_store_that_cannot_be_written_costs_only_a_warning(ask, expected):
    outcome = ask("lease.txt", QUESTIONS[0], "--store", "lease.txt/store")
    assert outcome.out == as_shown(expected[0])
    assert "warning: " in outcome.err
    assert "kept in" not in outcome.err


def test_a_saved_document_is_asked_without_its_text(ask, llama, gpt2_folder, expected):
    llama.read(TEXT).save("lease.kvf")
    outcome = ask("lease.kvf", QUESTIONS[0])
    assert outcome.out == as_shown(expected[0])
    assert " 0 computed" in outcome.err

    other = ("Why?", "--model", gpt2_folder, "--no-store")
    assert "--on-mismatch recompute" in ask("lease.kvf", *other, status=1).err
    assert ask("lease.kvf", *other, "--on-mismatch=recompute").out == ask("lease.txt", *other).out


def test_a_bad_question_costs_only_itself(ask, expected):
    outcome = ask("lease.txt", tiny_models.prose(5000), " ", QUESTIONS[0], "--json", status=1)
    assert outcome.column("text") == [None, None, expected[0].text]
    assert "question 1: " in outcome.err
    assert "question 2: the question is empty" in outcome.err


def test_a_question_that_names_a_file_gets_a_warning(ask):
    assert "'lease.txt' is a file, but is asked" in ask("lease.txt", "lease.txt").err


def test_a_model_cannot_send_control_codes_to_the_terminal(ask, monkeypatch):
    ask_freely = kvfork.Document.ask
    monkeypatch.setattr(
        kvfork.Document, "ask", lambda *given, **more: ask_freely(*given, **more, allow=[0x1B])
    )
    outcome = ask("lease.txt", "Clear\x9b2J", "Why?")
    escapes = r"\x1b" * 6
    assert outcome.out.splitlines() == [r"Clear\x9b2J", escapes, "", "Why?", escapes]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["Who pays?", "lease.txt"], 1, "Who pays?: No such file or directory; name a file"),
        (["docs", "Why?", "--library", "report.pdf"], 1, "report.pdf is not kvfork's"),
        ([".", "Why?", "--library", "report.pdf"], 2, "report.pdf is a document in ."),
        (["report.pdf", "Why?"], 1, "report.pdf is damaged"),
        (["lease.txt", "Why?", "--memory", "1kB"], 1, "--memory"),
        (["-"], 2, "give the questions as arguments"),
        (["lease.txt", "Why?", "--store", "here", "--no-store"], 2, "not both"),
        (["lease.txt", "Why?", "--temperature", -1], 2, "--temperature"),
        (["lease.txt", "Why?", "--model", "./missing"], 1, "missing"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(ask, arguments, status, message):
    Path("report.pdf").write_bytes(b"%PDF-1.4\n")
    Path("docs").mkdir()
    Path("docs/a.txt").write_text("Owls hunt.")
    outcome = ask(*arguments, status=status)
    (line,) = outcome.err.splitlines()
    assert message in line
    assert outcome.out == ""


def test_the_next_run_goes_on_from_an_interrupted_read(ask, monkeypatch):
    def interrupt(bar, done, total):
        if bar._look["desc"] == "Reading" and done >= 512:
            signal.raise_signal(signal.SIGINT)

    Path("long.txt").write_text(tiny_models.prose(6000))
    folder = tiny_models.write_llama(Path("model"), max_position_embeddings=131072)
    call = ("long.txt", "Why?", "--model", folder, "--json")
    with monkeypatch.context() as patch:
        patch.setattr("kvfork._report.progress.ProgressBar.update", interrupt)
        assert "the next run goes on from it" in ask(*call, status=130).err
        assert ask(*call, "--no-store", status=130).err == "interrupted\n"

    (part,) = kvfork.Store().list()
    resumed = ask(*call)
    assert f" {part.tokens:,} reused, " in resumed.err
    assert " 0 computed" not in resumed.err
    assert resumed.column("logprobs") == ask(*call, "--no-store").column("logprobs")
