import fcntl
import json
from pathlib import Path

import pytest
import tiny_models

from kvfork.cli.tables.reader import open_table
from kvfork.cli.tables.resume import Keys
from kvfork.cli.tables.rows import ReadOptions, Row, Schema
from kvfork.cli.tables.writer import Destination, open_writer, output_columns

ROWS = '{"prompt": "Owls"}\n{"prompt": "Snow"}\n{"prompt": "Tea"}\n'


def write_results(output, *, resume):
    """Gives each row as many records as it has words, with no model. Returns the lines it ran."""
    destination = Destination(Path(output), resume=resume)
    with open_table("rows.txt", Schema(("text",)), ReadOptions()) as table:
        columns = output_columns(table, {"word": str})
        with open_writer(destination, table, columns, Keys("a job")) as writer:
            rows = list(writer.rows)
            for row in rows:
                words = row.fields["text"].split()
                writer.write(row, [{"word": f'"{word}",\r\n', "error": None} for word in words])
    return [row.line for row in rows]


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_an_output_cut_at_any_byte_resumes_to_the_same_bytes(output, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    Path("rows.txt").write_text("é\ntwin twin\ntwin twin\nend\n", encoding="utf-8")
    assert write_results(output, resume=False) == [1, 2, 3, 4]
    whole = Path(output).read_bytes()
    rows_run = []
    for size in range(len(whole) + 1):
        Path(output).write_bytes(whole[:size])
        rows_run.append(len(write_results(output, resume=True)))
        assert Path(output).read_bytes() == whole, size
    assert rows_run == sorted(rows_run, reverse=True)
    assert set(rows_run) == {4, 3, 2, 1, 0}


def test_keys_never_change_between_releases():
    row = Row(1, {"prompt": "Zoë", "seed": 1}, {"id": "01"})
    assert Keys(["job", None]).of(row) == "lrkgda3m"


def resume_after(text, earlier):
    """`earlier` has the text and id of each row that an earlier release wrote a result for."""
    keys = (Keys("a job").of(Row(0, {"text": a}, {"id": b})) for a, b in earlier)
    records = (json.dumps({"error": None, "resume_key": key}) + "\n" for key in keys)
    Path("out.jsonl").write_text("".join(records))
    Path("rows.csv").write_text(text)
    destination = Destination(Path("out.jsonl"), resume=True)
    with (
        open_table("rows.csv", Schema(("text",)), ReadOptions()) as table,
        open_writer(destination, table, {"id": str}, Keys("a job")) as writer,
    ):
        return [row.fields["text"] for row in writer.rows]


def test_an_output_of_an_aligned_or_joined_table_resumes():
    assert resume_after("id | text\n---+---\n1  | a\n2  | b\n", [("a", "1")]) == ["b"]
    assert resume_after("id,text\n1,a\nid,text\n2,b\n3,c", [("a", "1"), ("b", "2")]) == ["c"]


@pytest.fixture
def finished(generate):
    Path("rows.jsonl").write_text(ROWS)
    generate("rows.jsonl", "-o", "out.jsonl", "--resume")
    return Path("out.jsonl").read_bytes()


def test_rows_added_to_the_input_are_the_only_ones_to_run(generate, finished):
    Path("rows.jsonl").write_text(ROWS + '{"id": "new", "prompt": "Bread"}\n')
    outcome = generate("rows.jsonl", "-o", "out.jsonl", "--resume", "--batch-size", 2)
    assert "after 3 rows" in outcome.err
    assert json.loads(Path("out.jsonl").read_bytes().removeprefix(finished))["id"] == "new"


@pytest.mark.parametrize("change", ["row", "fewer rows", "setting", "prefix", "weight"])
def test_another_jobs_output_is_left_alone(generate, finished, change):
    flags = {"setting": ["--max-new-tokens", 5], "prefix": ["--prefix-file", "rows.jsonl"]}
    if change == "row":
        Path("rows.jsonl").write_text(ROWS.replace("Snow", "Rain"))
    elif change == "fewer rows":
        Path("rows.jsonl").write_text(ROWS.splitlines()[0])
    elif change == "weight":
        tiny_models.change_one_weight(tiny_models.write_gpt2(Path("other")))
        flags["weight"] = ["--model", "other"]
    outcome = generate(
        "rows.jsonl", "-o", "out.jsonl", "--resume", *flags.get(change, []), status=1
    )
    assert "cannot resume out.jsonl" in outcome.err
    assert Path("out.jsonl").read_bytes() == finished


@pytest.mark.parametrize(
    ("name", "text"), [("a.jsonl", '{"mine": 1}'), ("a.jsonl", "notes\n"), ("a.csv", "a,b\n1,2\n")]
)
def test_a_file_that_the_command_did_not_write_is_left_alone(generate, name, text):
    Path(name).write_text(text)
    assert "cannot resume" in generate("-", "-o", name, "--resume", stdin=ROWS, status=1).err
    assert Path(name).read_text() == text


def test_two_runs_cannot_write_one_file(generate, finished):
    with Path("out.jsonl").open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        outcome = generate("rows.jsonl", "-o", "out.jsonl", "--overwrite", status=1)
    assert "another run" in outcome.err
    assert Path("out.jsonl").read_bytes() == finished


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_rows_that_failed_before_still_count(generate, output):
    for _ in range(2):
        outcome = generate("-", "-o", output, "--resume", stdin=ROWS + "{oops\n", status=1)
        assert "1 of 4 rows failed" in outcome.err
