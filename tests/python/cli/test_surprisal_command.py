from pathlib import Path

import pytest
from row_files import write_rows


def test_each_word_has_the_librarys_record_and_its_rows_id(on_gpt2, gpt2):
    name = write_rows(
        {"id": "a", "text": "Owls  hunt,\nthen sleep."},
        {"id": "b", "text": " "},
        {"id": "c", "text": [1, 2]},
        {"id": "d", "text": " the river", "context": "We crossed"},
    )
    records = on_gpt2("surprisal", name, status=1).records
    expected = gpt2.surprisal(
        ["Owls  hunt,\nthen sleep.", "", "", " the river"], context=[None] * 3 + ["We crossed"]
    )
    good = [record for record in records if record["error"] is None]
    assert [{name: record[name] for name in expected[0]} for record in good] == expected
    assert [record["id"] for record in records] == list("aaaabcdd")
    assert [(record["row"], record["error"]) for record in records if record["error"]] == [
        (1, "line 2: the text has no words"),
        (2, "line 3: token ids have no words; give the text as a string"),
    ]


def test_without_bos_the_first_word_is_null(on_gpt2):
    first, second = on_gpt2("surprisal", "-", "--no-bos", stdin="The ferry").column("surprisal")
    assert first is None
    assert second > 0


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--html", "old.html"), "--overwrite replaces it"),
        (("--html", "rows.html", "--overwrite"), "is also an input"),
        (("--html", "new.txt"), "must end in .html"),
        (("--html", "new.html", "-o", "out.csv", "--resume"), "cannot go with --resume"),
        (("--html", "old.html", "--overwrite", "--window", 0), "--window"),
    ],
)
def test_a_refused_call_touches_no_file(on_gpt2, flags, complaint):
    before = {"rows.html": "Owls hunt", "old.html": "mine"}
    for name, text in before.items():
        Path(name).write_text(text)
    assert complaint in on_gpt2("surprisal", "rows.html", *flags, status=2).err
    assert {path.name: path.read_text() for path in Path().iterdir()} == before


def test_a_page_says_so_if_the_run_stopped_early(on_gpt2, monkeypatch):
    monkeypatch.setattr("kvfork.cli.text_files.MAX_CHARACTERS", 20)
    name = write_rows(*["Owls hunt"] * 60, "a" * 30, name="a.txt")
    on_gpt2("surprisal", name, "--html", "a.html", status=1)
    page = Path("a.html").read_text(encoding="utf-8")
    assert (page.count("<section>"), page.count("The run stopped here")) == (60, 1)
