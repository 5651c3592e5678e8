from pathlib import Path

import pytest
from row_files import write_rows

TEXT = "The old ferry crossed"


def assert_equal(record, branches):
    for name in "index", "logprob", "merged":
        assert record[name] == getattr(branches, name).tolist()
    assert record["token_ids"] == branches.token_ids
    assert record["text_token_ids"] == branches.text_token_ids


def test_the_likeliest_candidates_and_what_follows_them(on_gpt2, gpt2):
    (record,) = on_gpt2("branch", "-", "--candidates", 3, "--next-top", 2, stdin=TEXT).records
    expected = gpt2.branch(TEXT, 3)
    assert_equal(record, expected)
    ids, logprobs = expected.next_top(2)
    assert [[token for token, _ in top] for top in record["next_top"]] == ids.tolist()
    assert [[logprob for _, logprob in top] for top in record["next_top"]] == logprobs.tolist()


def test_json_rows_give_candidates_in_every_form(on_gpt2, gpt2):
    name = write_rows(
        {"text": TEXT, "candidates": {"1": [" river", [65, 66]], "-1": [67]}},
        {"text": [65, 66], "candidates": [[1, 2, 3], []], "allow": [3]},
        {"text": TEXT, "candidates": [[1]], "allow": [2], "next_top": 2},
    )
    Path("lead.txt").write_text("On Monday.")
    named, allowed, none_left = on_gpt2("branch", name, "--prefix-file", "lead.txt").records
    prefix = gpt2.prefix("On Monday.")
    assert_equal(named, gpt2.branch(TEXT, {1: [" river", [65, 66]], -1: [67]}, prefix=prefix))
    assert named["texts"] == ["C", " river", "AB"]
    assert_equal(allowed, gpt2.branch([65, 66], [[1, 2, 3], []], allow=[3], prefix=prefix))
    assert (none_left["index"], none_left["next_top"], none_left["error"]) == ([], [], None)


def test_a_word_list_limits_the_candidates(on_gpt2):
    Path("words.txt").write_bytes(b"river\r\nferry\r\nxylophone\r\n")
    outcome = on_gpt2("branch", "-", "--candidates", 5, "--allow-words", "words.txt", stdin=TEXT)
    assert set(outcome.records[0]["texts"]) == {" river", " ferry"}
    assert "1 of 3 words, such as 'xylophone'" in outcome.err


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({}, "nothing to try"),
        ({"candidates": {"99": [1]}}, "position 99, option 0"),
        ({"candidates": [[1, ""]]}, "position 0, option 1"),
        ({"candidates": {"first": [1]}}, "a whole number"),
        ({"candidates": {"1": [1], "01": [2]}}, "the same number"),
        ({"candidates": 1, "next_top": "all"}, "next_top must be"),
    ],
)
def test_a_bad_row_fails_alone_by_its_line(on_gpt2, gpt2, fields, complaint):
    name = write_rows({"text": TEXT, **fields}, {"text": TEXT, "candidates": 1})
    bad, good = on_gpt2("branch", name, status=1).records
    assert bad["error"].startswith("line 1: ")
    assert complaint in bad["error"]
    assert list(bad) == list(good)
    assert_equal(good, gpt2.branch(TEXT, 1))


@pytest.mark.parametrize(
    ("flags", "named"),
    [((), "--candidates"), (("--candidates", 1, "--next-top", 10**6), "--next-top")],
)
def test_a_wrong_call_is_refused_once(on_gpt2, flags, named):
    outcome = on_gpt2("branch", "-", *flags, stdin="a\nb\n", status=2)
    assert (outcome.out, outcome.err.count(named)) == ("", 1)
