"""What comes between a context and its text, and what comes before a text that has none."""

from pathlib import Path

import pytest
from row_files import write_rows

TABLE = "context,text\nShe opened the,door\nShe opened the, door\n老船夫每天,过河\n,door\n"


@pytest.fixture
def table(in_own_folder):
    Path("t.csv").write_text(TABLE, encoding="utf-8")
    return "t.csv", "--context-column", "context"


def test_cells_are_joined_by_a_space_in_scripts_that_use_one(on_gpt2, gpt2, table):
    door = gpt2.score(" door", context="She opened the")
    expected = [door, door, gpt2.score("过河", context="老船夫每天"), gpt2.score("door")]
    outcome = on_gpt2("score", *table)
    assert outcome.column("logprobs") == [each.logprobs for each in expected]
    assert "warning" not in outcome.err


@pytest.mark.parametrize(("typed", "between"), [("", ""), ("\\n", "\n"), (": ", ": ")])
def test_the_flag_settles_what_parts_them(on_gpt2, gpt2, table, typed, between):
    settled = {"context": "She opened the", "context_separator": between}
    scores = on_gpt2("score", *table, "--context-separator", typed)
    assert scores.records[0]["logprobs"] == gpt2.score("door", **settled).logprobs
    assert scores.records[3]["logprobs"] == gpt2.score("door").logprobs
    words = on_gpt2("surprisal", *table, "--context-separator", typed)
    assert words.records[0]["surprisal"] == gpt2.surprisal("door", **settled)[0]["surprisal"]


def test_surprisal_and_its_page_have_the_space(on_gpt2, gpt2, table):
    (door,) = gpt2.surprisal(" door", context="She opened the")
    words = on_gpt2("surprisal", *table, "--html", "page.html")
    assert words.column("surprisal")[:2] == [door["surprisal"]] * 2
    assert Path("page.html").read_text(encoding="utf-8").count("She opened the</span> <span") == 2


def test_json_strings_are_joined_as_given_with_one_warning(on_gpt2, gpt2):
    rows = write_rows({"context": "the note", "text": "book"}, {"context": "a tea", "text": "pot"})
    outcome = on_gpt2("score", rows)
    glued = gpt2.score("book", context="the note", context_separator="")
    assert outcome.records[0]["logprobs"] == glued.logprobs
    assert (outcome.err.count("warning"), "--context-separator" in outcome.err) == (1, True)
    assert "warning" not in on_gpt2("score", rows, "--context-separator", "").err


def test_the_flag_also_parts_a_prefix_from_its_rows(on_gpt2, gpt2):
    Path("p.txt").write_text("She opened the")
    call = ("score", "-", "--prefix-file", "p.txt")
    assert on_gpt2(*call, stdin="door\ngate").err.count('--context-separator " "') == 1
    (parted,) = on_gpt2(*call, "--context-separator", " ", stdin="door").records
    assert parted["logprobs"] == gpt2.score(" door", context="She opened the").logprobs


def test_cells_that_were_joined_another_way_are_not_resumed(on_gpt2, table):
    on_gpt2("score", *table, "-o", "out.csv", "--context-separator", "")
    assert "cannot resume" in on_gpt2("score", *table, "-o", "out.csv", "--resume", status=1).err


def test_a_line_is_scored_whole_unless_bos_is_turned_off(on_gpt2, gpt2):
    (whole,) = on_gpt2("score", "-", stdin="They is here.").records
    assert whole["logprobs"] == gpt2.score("They is here.", bos=True).logprobs
    assert (
        on_gpt2("score", "--no-bos", "-", stdin="They is here.").records[0]["logprobs"][0] is None
    )


@pytest.mark.parametrize("spelled", [["--bos=<|eot_id|>"], ["--bos", "<|eot_id|>"]])
def test_bos_may_be_a_tokens_spelling(run, llama, llama_folder, spelled):
    def first(*call):
        return run(*call, *spelled, "-", "-m", llama_folder, stdin="Owls hunt").records[0]

    chosen = {"bos": "<|eot_id|>"}
    assert first("score")["logprobs"] == llama.score("Owls hunt", **chosen).logprobs
    assert first("score")["logprobs"] != llama.score("Owls hunt").logprobs
    assert first("surprisal")["surprisal"] == llama.surprisal("Owls hunt", **chosen)[0]["surprisal"]
    generated = llama.generate("Owls hunt", max_new_tokens=2, **chosen)
    assert first("generate", "--max-new-tokens", 2)["logprobs"] == generated.logprobs
    branches = llama.branch("Owls hunt", 2, **chosen)
    assert first("branch", "--candidates", 2)["logprob"] == branches.logprob.tolist()


@pytest.mark.parametrize(
    "command", [["score"], ["surprisal"], ["generate"], ["branch", "--candidates=2"]]
)
def test_a_spelling_that_is_no_token_is_refused_once(on_gpt2, command):
    outcome = on_gpt2(*command, "-", "--bos=<no such token>", stdin="a\nb\n", status=2)
    assert "<no such token>" in outcome.err
    assert outcome.out == ""
