"""--text-column may be repeated, as for minimal pairs."""

from pathlib import Path

import pytest
from row_files import read_csv, write_rows

from kvfork.cli.tables.lists import read_list

BOTH = ("--text-column", "good", "--text-column", "bad")
PAIRS = [("Owls hunt", "Owls hunts"), ("Rain fell", "Rain fall")]
TEXTS = [text for pair in PAIRS for text in pair]
TABLE = ["id,Good,Bad", *(f"{number},{good},{bad}" for number, (good, bad) in enumerate(PAIRS))]
OBJECTS = [{"id": str(n), "good": good, "bad": bad} for n, (good, bad) in enumerate(PAIRS)]


@pytest.mark.parametrize(("name", "rows"), [("a.csv", TABLE), ("a.jsonl", OBJECTS)])
@pytest.mark.parametrize(
    ("command", "result"),
    [
        (["score"], "logprobs"),
        (["generate", "--max-new-tokens", 2], "text"),
        (["branch", "--candidates", 2], "logprob"),
    ],
)
def test_each_text_column_gets_a_record(on_gpt2, name, rows, command, result):
    outcome = on_gpt2(*command, write_rows(*rows, name=name), *BOTH)
    assert outcome.column(result) == on_gpt2(*command, "-", stdin="\n".join(TEXTS)).column(result)
    assert (outcome.column("id"), outcome.column("column")) == ([*"0011"], ["good", "bad"] * 2)
    assert not {"good", "bad"} & set(map(str.lower, outcome.records[0]))
    assert "warning" not in outcome.err


def test_the_words_of_each_column_have_their_rows_number(on_gpt2):
    outcome = on_gpt2("surprisal", "-", *BOTH, stdin="\n".join(TABLE))
    assert outcome.column("word") == " ".join(TEXTS).split()
    assert outcome.column("row") == [0] * 4 + [1] * 4


def test_an_empty_cell_fails_alone_and_one_context_serves_both(on_gpt2):
    call = ("score", "-", "--context-column", "lead")
    outcome = on_gpt2(*call, *BOTH, stdin="lead,good,bad\nOwls,,hunt", status=1)
    assert outcome.column("error") == ["line 2: the column 'good' is empty", None]
    alone = on_gpt2(*call, stdin="lead,text\nOwls,hunt")
    assert outcome.column("logprobs")[1:] == alone.column("logprobs")


def test_a_run_resumes_between_a_rows_columns(on_gpt2):
    call = ("score", write_rows(*TABLE, name="a.csv"), *BOTH, "-o", "out.csv", "--resume")
    on_gpt2(*call)
    whole = read_csv("out.csv")
    Path("out.csv").write_bytes(b"".join(Path("out.csv").read_bytes().splitlines(True)[:2]))
    on_gpt2(*call)
    assert [(each["column"], each["logprobs"]) for each in read_csv("out.csv")] == [
        (each["column"], each["logprobs"]) for each in whole
    ]


def test_what_would_be_lost_is_a_wrong_call(on_gpt2):
    table = "good,bad,column\na,b,c"
    assert "--drop column" in on_gpt2("score", "-", *BOTH, stdin=table, status=2).err
    contexts = ("--context-column", "good", "--context-column", "bad")
    assert "--context-column once" in on_gpt2("score", "-", *contexts, stdin=table, status=2).err


@pytest.mark.parametrize("flag", ["--questions", "--instructions", "--regex", "--adapter"])
def test_no_other_repeated_flag_drops_an_input(ask, flag):
    outcome = ask("doc.txt", flag, "a", flag, "b", status=2)
    assert f"give {flag} once" in outcome.err


@pytest.mark.parametrize(
    "saved",
    ['["Who?", null]', '{"questions": ["Who?", null]}', '{"question": null, "text": "Who?"}'],
)
def test_a_null_is_an_empty_entry_of_a_list(saved):
    Path("q.json").write_text(saved)
    assert read_list("q.json", "question", 9, None) == ["Who?"]


def test_json_rows_whose_text_has_another_name_are_told_of_the_flag(on_gpt2):
    name = write_rows({"sentence_good": "Owls hunt.", "UID": "agreement"})
    assert "--text-column" in on_gpt2("score", name, status=1).err
    assert "--text-column" not in on_gpt2("score", name, "--text-column", "sentence_good").err
