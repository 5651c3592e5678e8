import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from row_files import AWKWARD_WORDS, write_rows, write_table

FIGURES = ["surprisal", "corrected", "entropy"]
STORIES = {1: "Owls hunt, then sleep.", 2: "The ferry leaves at noon.", 3: "We crossed the river"}
GROUPED = ("--word-column", "word", "--group-by", "item")


def corpus(stories=STORIES):
    """Item 1 is on lines 2 to 5, item 2 on 6 to 10, and item 3 on 11 to 14."""
    rows = [["item", "word", "zone"]]
    for item, text in stories.items():
        rows += ([item, word, zone] for zone, word in enumerate(text.split(), start=1))
    return rows


def figures(records):
    return [[record[name] for name in FIGURES] for record in records]


@pytest.fixture
def surprisal(on_gpt2):
    return lambda *arguments, **options: on_gpt2("surprisal", *arguments, **options)


def test_each_row_has_its_columns_and_its_words_figures_in_context(surprisal, gpt2):
    outcome = surprisal(write_table(rows := corpus()), *GROUPED)
    assert figures(outcome.records) == figures(gpt2.surprisal(list(STORIES.values())))
    assert list(outcome.records[0]) == [*rows[0], *FIGURES, "splits_token", "error", "resume_key"]
    assert [list(each.values())[:3] for each in outcome.records] == [
        list(map(str, row)) for row in rows[1:]
    ]
    assert outcome.err == ""


def test_several_columns_tell_groups_apart_and_own_names_are_kept(surprisal, gpt2):
    rows = [["Story", "item", "Word", "start", "row"]]
    rows += ([story, 1, word, "s", "r"] for story in "ab" for word in ["The owl", "sleeps", "."])
    outcome = surprisal(write_table(rows), *GROUPED, "--group-by", "story")
    assert figures(outcome.records) == 2 * figures(
        gpt2.surprisal(words=[["The owl", "sleeps", "."]])
    )
    assert (outcome.column("start"), outcome.column("row")) == (["s"] * 6, ["r"] * 6)


def test_without_groups_the_file_is_one_text_which_may_need_windows(surprisal, gpt2):
    words = [f"w{number}" for number in range(gpt2.info().context_length)]
    call = (write_table([["word"], *([word] for word in words)]), "--word-column", "word")
    outcome = surprisal(*call, status=1)
    assert "is all one text" in outcome.err
    assert re.match("line 2: the text has .*--window", outcome.records[-1]["error"], re.I)
    expected = gpt2.surprisal(" ".join(words), window=32)
    assert figures(surprisal(*call, "--window", 32).records) == figures(expected)


def test_json_rows_and_a_context(surprisal, gpt2):
    name = write_rows(
        {"item": 1, "word": "the", "context": "We crossed"},
        {"item": 1, "word": "river"},
        {"item": 2, "word": "the", "context": "We crossed"},
        {"item": 2, "word": "river", "context": "We swam"},
        {"item": 3, "word": 1984},
    )
    records = surprisal(name, *GROUPED, status=1).records
    assert figures(records[:2]) == figures(gpt2.surprisal("the river", context="We crossed"))
    assert records[2]["error"].startswith("line 4: its context is not that of line 3")
    assert records[4]["error"].startswith("line 5: 'word' must be a string")


@pytest.mark.parametrize(
    ("line", "row", "failed"),
    [
        (7, [2, " ", 2], dict.fromkeys(range(6, 11), "line 7: 'word' is empty")),
        (6, [2, "a", "b", 1], dict.fromkeys(range(6, 11), "line 6: the row has 4 cells")),
        (14, [1, "river", 4], {14: "line 14: item '1' began on line 2, and comes back"}),
        (
            6,
            ["", "The", 1],
            {6: "line 6: the row has no 'item'"}
            | dict.fromkeys(range(7, 11), "line 7: line 6 has failed, and may hold an earlier"),
        ),
    ],
)
def test_a_bad_group_fails_alone(surprisal, line, row, failed):
    good = surprisal(write_table(rows := corpus()), *GROUPED).column("surprisal")
    rows[line - 1] = row
    records = surprisal(write_table(rows), *GROUPED, status=1).records
    for number, (record, expected) in enumerate(zip(records, good, strict=True), start=2):
        assert record["word"] == rows[number - 1][1]
        assert record["surprisal"] == (None if number in failed else expected)
        assert number not in failed or record["error"].startswith(failed[number])


@pytest.mark.parametrize(
    ("lines", "errors"),
    [
        (["item,word", "1,", "2,Owls", "2,hunt"], ["line 2: ", "", ""]),
        (["item,word", "A, J,The", '"A, J",owls'], ["line 2: the row has 3", "line 3: line 2 has"]),
        # The 000 is taken for the item, and the true one is the next group's.
        (["word,item", "1,000,2", "owls,2"], ["line 2: the row has 3 cells", "line 3: line 2 has"]),
    ],
)
def test_a_failed_row_fails_the_next_group_only_if_it_may_belong_there(surprisal, lines, errors):
    records = surprisal(write_rows(*lines, name="rows.csv"), *GROUPED, status=1).records
    for record, error in zip(records, errors, strict=True):
        assert record["error"].startswith(error) if error else record["error"] is None


def test_an_empty_corpus_gets_a_warning(surprisal):
    assert "has no groups" in surprisal("-", *GROUPED, stdin="").err


@pytest.mark.parametrize("readers", [2, 3, 5])
@pytest.mark.parametrize("order", [lambda row: row[::2], lambda row: row[0]], ids=["word", "text"])
def test_a_row_for_each_reader_gets_a_warning(surprisal, readers, order):
    header, *rows = corpus()
    name = write_table([header, *sorted(rows * readers, key=order)])
    assert surprisal(name, *GROUPED).err.count("item '1' repeats its words") == 1


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
def test_a_group_that_was_cut_short_is_written_again(surprisal, output):
    call = (write_table(rows := corpus()), *GROUPED, "-o", output, "--resume")
    surprisal(*call)
    whole = Path(output).read_bytes()
    Path(output).write_bytes(whole[: whole.index(b"leaves") + 3])
    assert "resuming after 1 group" in surprisal(*call).err
    assert Path(output).read_bytes() == whole

    rows[2][2] = "another zone"
    write_table(rows)
    assert "made from another row" in surprisal(*call, status=1).err


@pytest.mark.parametrize("words", [AWKWARD_WORDS, ["1", "2"]])
def test_parquet_has_the_words_as_typed_and_the_ids_as_integers(surprisal, words):
    surprisal(write_table(corpus({7: " ".join(words)})), *GROUPED, "-o", "out.parquet")
    columns = pq.read_table("out.parquet").to_pydict()
    assert (columns["word"], columns["item"]) == (words, [7] * len(words))


def test_the_page_shows_each_group_as_a_text(surprisal):
    surprisal(write_table(corpus()), *GROUPED, "--html", "a.html")
    page = Path("a.html").read_text(encoding="utf-8")
    assert page.count("<section><h2>item ") == 3
    assert ">Owls</span> <span" in page


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ((), "surprisal --word-column"),
        (("--group-by", "item"), "needs --word-column"),
        (("--word-column", "word", "--group-by", "story"), "has no column 'story'"),
        ((*GROUPED, "--text-column", "zone"), "cannot go with --text-column"),
        ((*GROUPED, "--per", "token"), "are for words"),
        ((*GROUPED, "--drop", "Item"), "always stay"),
    ],
)
def test_a_wrong_call_names_its_way_out(surprisal, flags, complaint):
    assert complaint in surprisal(write_table(corpus()), *flags, status=2).err


WORDS = " ".join(STORIES.values()).split()


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        (corpus()[:4], ("--text-column", "word")),
        ([["text"], *([word] for word in [*WORDS, *WORDS, "New York"])], ()),
        ([["text"], *(["我们"] for _ in WORDS)], ()),
    ],
)
def test_a_corpus_is_not_scored_as_texts_unless_that_is_meant(on_gpt2, surprisal, rows, flags):
    outcome = surprisal(write_table(rows), *flags, "-o", "out.csv", status=2)
    assert "--word-column word" in outcome.err
    assert not Path("out.csv").exists()
    assert surprisal("rows.csv", *flags, "--single-words").records[-1]["row"] == len(rows) - 2
    assert on_gpt2("score", "rows.csv", *flags).err.count("surprisal --word-column") == 1


def test_a_corpus_of_no_known_suffix_is_not_scored_as_lines(surprisal):
    name = write_rows(*("\t".join(map(str, row)) for row in corpus()), name="stories.tok")
    assert "--word-column word" in surprisal(name, status=2).err
    assert surprisal(name, *GROUPED).column("word") == WORDS


def test_a_pipe_of_words_is_stopped_on_the_way(surprisal):
    outcome = surprisal("-", stdin="\n".join(WORDS), status=2)
    assert "--single-words" in outcome.err
    assert outcome.column("word") == WORDS[:9]


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        ([["word"], *([word] for word in WORDS[:9])], ("--text-column", "word")),
        (
            [["lead", "word"], *(["We saw", word] for word in WORDS)],
            ("--text-column", "word", "--context-column", "lead"),
        ),
        ([["text"], *([text] for text in [*WORDS, *STORIES.values()])], ()),
        ([["text"], *(["我们过了这条河"] for _ in WORDS)], ()),
    ],
)
def test_other_uses_of_single_words_go_on(surprisal, rows, flags):
    assert surprisal(write_table(rows), *flags).records[-1]["row"] == len(rows) - 2


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ([" The", "owl"], 2),
        (["The ", " owl"], 3),
        (["The\xa0", "owl"], 3),
        (["The ", "owl  "], None),
        (["The", " owl"], None),
    ],
)
def test_a_stray_space_gets_one_warning(surprisal, words, line):
    rows = [["item", "word"], *([item, word] for item in (1, 2) for word in words)]
    err = surprisal(write_table(rows), *GROUPED).err
    assert re.findall(r"line (\d+): this word has a stray space", err) == [str(line)] * bool(line)
