import json
import math
from dataclasses import asdict
from pathlib import Path

import pytest
import tiny_models
from row_files import read_csv, write_rows


def assert_equal(records, scores):
    for record, score in zip(records, scores, strict=True):
        expected = json.loads(json.dumps(asdict(score)), parse_constant=lambda _: None)
        del expected["cached_tokens"], expected["tokens"], expected["ranks"]
        assert {name: record[name] for name in expected} == expected


def test_results_are_the_librarys_and_nan_is_null(on_gpt2, gpt2):
    texts = ["The old ferry", tiny_models.prose(30), "Zoë said “tea”", "a"]
    outcome = on_gpt2("score", "--no-bos", write_rows(*texts, name="a.txt"), "--top-logprobs", 2)
    assert_equal(outcome.records, gpt2.score(texts, top_logprobs=2, bos=False))
    assert math.isnan(gpt2.score("a", bos=False).logprob)
    assert (outcome.records[3]["logprob"], outcome.records[3]["logprobs"]) == (None, [None])
    assert outcome.err == ""


def test_a_rows_fields_replace_the_flags(on_gpt2, gpt2):
    long = tiny_models.prose(40)
    name = write_rows(
        {"text": "tea", "context": "We drank some "},
        {"prompt": [65, 66], "context": [67], "bos": False},
        {"text": long, "window": 16, "stride": 4},
    )
    expected = [
        gpt2.score("tea", context="We drank some ", bos=True),
        gpt2.score([65, 66], context=[67]),
        gpt2.score(long, window=16, stride=4, bos=True),
    ]
    assert_equal(on_gpt2("score", name, "--bos").records, expected)


def test_a_table_has_its_context_in_the_named_column(on_gpt2, gpt2):
    Path("a.csv").write_text("id,Context,text\n01,The old, ferry\n02,,Owls hunt\n")
    on_gpt2("score", "a.csv", "--context-column", "context", "-o", "out.csv")
    expected = gpt2.score([" ferry", "Owls hunt"], context=["The old", None])
    assert [(row["id"], float(row["logprob"])) for row in read_csv("out.csv")] == [
        ("01", expected[0].logprob),
        ("02", expected[1].logprob),
    ]
    assert "--context-column 'Context'" in on_gpt2("score", "a.csv").err


def test_bos_goes_before_the_prefix_file(on_gpt2, gpt2):
    Path("lead.txt").write_text("On Monday\n")
    outcome = on_gpt2("score", "-", "--prefix-file", "lead.txt", "--bos", stdin="the ferry\n")
    expected = gpt2.score("the ferry", prefix=gpt2.prefix("On Monday\n", bos=True))
    assert_equal(outcome.records, [expected])


def test_a_whole_file_is_one_text(on_gpt2, gpt2):
    Path("a.csv").write_bytes(b"One line,\r\n\r\n  and another.\r\n")
    outcome = on_gpt2("score", "a.csv", "--input-format", "whole")
    assert_equal(outcome.records, [gpt2.score("One line,\n\n  and another.")])


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({"context": "Owls"}, "the row has no text"),
        ({"text": ["a", "b"]}, "the text must be one string"),
        ({"text": "a", "context": ["b"]}, "the context must be one string"),
        ({"text": [1, 10**7]}, "10000000"),
        ({"text": "a", "stride": 2}, "without window"),
        ({"text": tiny_models.prose(3000)}, "--window"),
        ('{"text": "never closed', "not valid JSON"),
    ],
)
def test_a_bad_row_fails_alone_by_its_line(on_gpt2, gpt2, row, complaint):
    good = {"text": "The old ferry"}
    first, bad, last = on_gpt2("score", write_rows(good, row, good), status=1).records
    assert_equal([first, last], [gpt2.score("The old ferry")] * 2)
    assert bad["error"].startswith("line 2: ")
    assert complaint in bad["error"]
    assert (list(bad), bad["logprob"]) == (list(first), None)


@pytest.mark.parametrize("flags", [("--window", 0), ("--stride", 3), ("--top-logprobs", -1)])
def test_a_bad_flag_is_refused_once(on_gpt2, flags):
    outcome = on_gpt2("score", "-", *flags, stdin="a\nb\n", status=2)
    assert (outcome.out, outcome.err.count("\n")) == ("", 1)
    assert flags[0] in outcome.err


@pytest.mark.parametrize("command", [["score"], ["surprisal"], ["branch", "--candidates", 2]])
@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_cut_output_is_resumed_to_the_same_bytes(on_gpt2, command, name):
    rows = write_rows("Owls hunt at night", "The old ferry left", "Why not", name="a.txt")
    call = [*command, rows, "-o", name, "--no-bos"]
    on_gpt2(*call)
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 2 // 3])
    assert "resuming after 1 row" in on_gpt2(*call, "--resume").err
    assert Path(name).read_bytes() == whole
    assert "cannot resume" in on_gpt2(*call, "--resume", "--bos", status=1).err
