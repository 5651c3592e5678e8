import json
import sys
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from row_files import AWKWARD_WORDS, write_rows, write_table

from kvfork.cli.output_files import OutputFile
from kvfork.cli.tables.parquet import journal, results
from kvfork.cli.tables.writer import ResultWriter

TEXTS = ["Owls hunt", "The ferry leaves", "Rain fell", "We crossed the river"]


def write_parquet(name="rows.parquet", **columns):
    pq.write_table(pa.table(columns), name)
    return name


def read_parquet(name="out.parquet"):
    return pq.read_table(name).to_pylist()


def files():
    return sorted(path.name for path in Path().iterdir())


def as_json(value):
    """A record of Parquet as JSON Lines has it, without what depends on the cache."""
    if isinstance(value, dict) and set(value) == {"id", "logprob"}:
        return [value["id"], value["logprob"]]
    if isinstance(value, dict):
        return {name: as_json(each) for name, each in value.items() if name != "cached_tokens"}
    return list(map(as_json, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("generate", ("--max-new-tokens", 3, "--top-logprobs", 2, "-n", 2, "--temperature", 1)),
        ("score", ("--top-logprobs", 2)),
        ("branch", ("--candidates", 2, "--next-top", 2)),
        ("surprisal", ()),
    ],
)
def test_parquet_in_and_out_gives_the_records_of_json(on_gpt2, command, flags):
    flags += ("--seed", 1) * (command == "generate")
    rows = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
    expected = on_gpt2(command, write_rows(*rows), *flags).records
    on_gpt2(command, write_parquet(id=range(4), text=TEXTS), *flags, "-o", "out.parquet")
    assert json.dumps(as_json(read_parquet()), sort_keys=True) == json.dumps(
        as_json(expected), sort_keys=True
    )
    assert files() == ["out.parquet", "rows.jsonl", "rows.parquet"]


def test_results_have_their_types_though_every_row_fails(on_gpt2):
    on_gpt2("score", write_parquet(text=["a", "b"]), "-o", "good.parquet")
    outcome = on_gpt2("score", write_parquet(text=[None, " "]), "-o", "bad.parquet", status=1)
    assert "line 2: the column 'text' is empty" in outcome.err
    schema = pq.read_schema("good.parquet")
    assert pq.read_schema("bad.parquet") == schema
    assert schema.field("token_ids").type == pa.list_(pa.int64())


def test_words_come_back_as_typed(on_gpt2):
    name = write_table([["note", "text"], *([word, word + " a"] for word in AWKWARD_WORDS)])
    on_gpt2("surprisal", name, "-o", "out.parquet")
    firsts = read_parquet()[::2]
    assert [each["word"] for each in firsts] == [each["note"] for each in firsts] == AWKWARD_WORDS


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["7", "-12", ""], [7, -12, None]),
        (["350", "369.011904761905", "1e-05"], [350.0, 369.011904761905, 1e-5]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        *((["1", cell], ["1", cell]) for cell in ("01", "1e3", "1.10", "NA", "-0", " 2", "9" * 19)),
        (["9007199254740993", "1.5"], ["9007199254740993", "1.5"]),
        (["", ""], ["", ""]),
    ],
    ids=str,
)
def test_a_column_of_numerals_becomes_numbers_if_nothing_is_lost(
    on_gpt2, monkeypatch, cells, expected
):
    monkeypatch.setattr(journal, "_GROUP_BYTES", 1)  # So a later group decides.
    on_gpt2("score", write_table([["id", "text"], *([x, "a"] for x in cells)]), "-o", "out.parquet")
    assert repr([record["id"] for record in read_parquet()]) == repr(expected)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["1", "2"], ["1", "2"]),
        ([1, "b", {"c": 2}], ["1", "b", '{"c": 2}']),
        ([[], [1], None], [[], [1], None]),
        ([True, 2], ["true", "2"]),
        (["\ud800"], ["\\ud800"]),
    ],
)
def test_json_values_keep_their_type_or_become_text(on_gpt2, ids, expected):
    on_gpt2("score", write_rows(*({"id": x, "text": "a"} for x in ids)), "-o", "out.parquet")
    assert [record["id"] for record in read_parquet()] == expected


def test_parquets_own_columns_pass_through_and_resume(on_gpt2, gpt2):
    columns = {
        "id": pa.array([2**63 + 1, None], pa.uint64()),
        "code": ["1", "2"],
        "rt": pa.array([0.1, 350], pa.float32()),
        "condition": pa.array(["a", "b"]).dictionary_encode(),
        "day": [date(2020, 2, 29), None],
        "moment": [datetime(2020, 1, 2, 3, 4, 5, 6, timezone.utc)] * 2,
        "pause": [timedelta(seconds=1.5), None],
        "price": [Decimal("1.10"), Decimal("2.00")],
        "more": [{"tags": ["x"], "n": 1}, None],
        "nothing": [None, None],
    }
    name = write_parquet(**columns, text=[[5, 6, 7], [8, 9]])
    for _ in range(2):
        on_gpt2("score", name, "-o", "out.parquet", "--resume")
        written = pq.read_table("out.parquet")
        assert written.select(list(columns)).to_pylist() == pa.table(columns).to_pylist()
        assert written["logprob"][0].as_py() == gpt2.score([5, 6, 7]).logprob
    assert on_gpt2("score", name).column("day") == ["2020-02-29", None]


def test_each_text_column_gets_its_records(on_gpt2, gpt2):
    name = write_parquet(lead=["We", None], good=TEXTS[:2], bad=TEXTS[2:])
    flags = ("--text-column", "good", "--text-column", "bad", "--context-column", "lead")
    outcome = on_gpt2("score", name, *flags)
    assert outcome.column("column") == ["good", "bad"] * 2
    assert outcome.column("logprob")[3] == gpt2.score(TEXTS[3]).logprob


def test_a_column_of_bytes_must_be_dropped(on_gpt2):
    name = write_parquet(text=["a"], audio=[b"\xff"])
    assert "--drop 'audio'" in on_gpt2("score", name, status=2).err
    assert "audio" not in on_gpt2("score", name, "--drop", "audio").records[0]


@pytest.mark.parametrize("stopped", [(ResultWriter, "write", 2), (results, "arrow_column", 3)])
def test_an_interrupted_run_keeps_its_rows_and_resumes(on_gpt2, monkeypatch, stopped):
    name = write_table([["id", "text"], *enumerate(TEXTS)])
    on_gpt2("surprisal", name, "-o", "whole.parquet")
    owner, function, calls = stopped
    real, left = getattr(owner, function), iter(range(calls))

    def interrupted(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, function, interrupted)
        outcome = on_gpt2("surprisal", name, "-o", "out.parquet", status=130)
    assert "is not written yet; the finished rows are in .out.parquet.partial" in outcome.err
    assert files() == [".out.parquet.partial", name, "whole.parquet"]
    assert "left unfinished" in on_gpt2("surprisal", name, "-o", "out.parquet", status=2).err

    outcome = on_gpt2("surprisal", name, "-o", "out.parquet", "--resume")
    assert f"resuming after {2 if function == 'write' else 4} rows" in outcome.err
    assert read_parquet() == read_parquet("whole.parquet")
    assert files() == ["out.parquet", name, "whole.parquet"]


def test_a_full_disk_leaves_the_older_file_and_the_new_rows(on_gpt2, monkeypatch):
    on_gpt2("score", write_parquet(text=TEXTS[:1]), "-o", "out.parquet")
    call = ("score", write_parquet(text=TEXTS), "-o", "out.parquet")

    def on_a_full_disk(draft, _, way_out):
        draft.touch()
        return OutputFile(Path("/dev/full"), "w", way_out)

    with monkeypatch.context() as patch:
        patch.setattr("kvfork.cli.output_files.OutputFile", on_a_full_disk)
        error = on_gpt2(*call, "--overwrite", status=1).err
    assert "cannot write out.parquet: No space left" in error
    assert "out.parquet is as it was" in error
    assert len(read_parquet()) == 1
    assert "resuming after 4 rows" in on_gpt2(*call, "--resume").err
    assert len(read_parquet()) == 4


def test_a_finished_file_resumes_with_its_failed_rows_and_new_ones(on_gpt2):
    rows = [["id", "text"], [1, "Owls hunt"], [2, " "], [3, "Rain fell"]]
    call = ("score", "rows.csv", "--top-logprobs", 2, "-o")
    write_table(rows)
    on_gpt2(*call, "out.parquet", status=1)
    write_table([*rows, ["04", "The ferry"]])
    outcome = on_gpt2(*call, "out.parquet", "--resume", status=1)
    assert "resuming after 3 rows; trying again the 1 that failed" in outcome.err
    on_gpt2(*call, "whole.parquet", status=1)
    assert as_json(read_parquet()) == as_json(read_parquet("whole.parquet"))


@pytest.mark.parametrize(
    "cells", [["7", "350.5", ""], ["7.0", "350.5"], ["7", ""], ["7", "8.0", "-0.0", "0"]], ids=str
)
def test_numbers_that_become_text_on_resuming_are_as_typed(on_gpt2, cells):
    rows = [["rt", "text"], *([cell, "a"] for cell in cells)]
    for _ in range(2):  # A file that was itself resumed must still know the spelling.
        on_gpt2("score", write_table(rows), "-o", "out.parquet", "--resume")
    assert read_parquet()[0]["rt"] == 7
    on_gpt2("score", write_table([*rows, ["NA", "a"]]), "-o", "out.parquet", "--resume")
    assert [record["rt"] for record in read_parquet()] == [*cells, "NA"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--text-column", "word"), ["7", "7", "8.0", "8.0", "-0.0", "-0.0", "NA", "NA"]),
        (("--word-column", "word", "--group-by", "item"), ["7", "8.0", "-0.0", "NA"]),
    ],
)
def test_each_record_of_a_resumed_row_is_as_typed(on_gpt2, monkeypatch, flags, expected):
    monkeypatch.setattr(journal, "_GROUP_BYTES", 1)
    text = "a b" if "--text-column" in flags else "a"
    cells = [(1, "7"), (1, "8.0"), (2, "-0.0"), (3, "NA")]
    rows = [["item", "rt", "word"], *([*each, text] for each in cells)]
    for some in rows[:-1], rows:
        on_gpt2("surprisal", write_table(some), *flags, "-o", "out.parquet", "--resume")
    assert [record["rt"] for record in read_parquet()] == expected
    on_gpt2("surprisal", "rows.csv", *flags, "-o", "whole.parquet")
    assert Path("out.parquet").read_bytes() == Path("whole.parquet").read_bytes()


def test_json_numbers_that_become_text_on_resuming_are_as_typed(on_gpt2):
    rows = [{"id": each, "text": "a"} for each in (7, 8.0, "b")]
    for some in rows[:-1], rows:
        on_gpt2("score", write_rows(*some), "-o", "out.parquet", "--resume")
    assert [record["id"] for record in read_parquet()] == ["7", "8.0", "b"]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (("score", "--no-bos", "--window", 8), "another row, model, prefix or settings"),
        (("surprisal",), "other columns"),
    ],
)
def test_a_refused_resume_changes_nothing(on_gpt2, call, complaint):
    name = write_parquet(text=TEXTS)
    on_gpt2("score", name, "-o", "out.parquet")
    before = Path("out.parquet").read_bytes()
    error = on_gpt2(*call, name, "-o", "out.parquet", "--resume", status=1).err
    assert "cannot resume out.parquet" in error
    assert complaint in error
    assert (Path("out.parquet").read_bytes(), files()) == (before, ["out.parquet", name])


@pytest.mark.parametrize("name", ["rows.parquet", "rows.xlsx"])
def test_a_file_that_is_something_else_is_refused(on_gpt2, name):
    assert "No such file" in on_gpt2("score", name, status=1).err
    Path(name).write_text("text\nOwls hunt\n")
    assert f"{name} cannot be read as" in on_gpt2("score", name, status=1).err
    assert len(on_gpt2("score", name, "--input-format", "csv").records) == 1
    piped = on_gpt2("score", "-", "--input-format", Path(name).suffix[1:], stdin="a", status=2)
    assert "name a file" in piped.err


@pytest.mark.parametrize("names", [("a.parquet",), ("a.xlsx",), ("a.txt", "-o", "b.parquet")])
def test_a_missing_extra_is_named_before_a_model_loads(run, monkeypatch, names):
    for module in list(sys.modules):
        if module.startswith(("kvfork.cli.tables.parquet", "kvfork.cli.tables.sheets")):
            monkeypatch.delitem(sys.modules, module)
    for module in "pyarrow.parquet", "openpyxl":
        monkeypatch.setitem(sys.modules, module, None)
    Path(names[0]).write_text("Owls hunt")
    outcome = run("score", *names, "--model", "./missing", status=1)
    assert 'pip install "kvfork[tables]"' in outcome.err


@pytest.mark.parametrize(
    ("name", "stop", "kept"),
    [("item", 9, [1, 3, 5, 7]), (None, 9, None), ("item", 99, None), ("text", 9, None)],
)
def test_a_named_index_that_pandas_only_describes_passes_through(on_gpt2, name, stop, kept):
    index = {"kind": "range", "name": name, "start": 1, "stop": stop, "step": 2}
    metadata = {"pandas": json.dumps({"index_columns": [index]})}
    pq.write_table(pa.table({"text": TEXTS}, metadata=metadata), "rows.parquet")
    on_gpt2("score", "rows.parquet", "-o", "out.parquet")
    written = pq.read_table("out.parquet").to_pydict()
    assert (next(iter(written)), written.get("item")) == ("item" if kept else "logprob", kept)


def test_periods_do_not_pass_through_as_their_ordinals(on_gpt2):
    month = pa.field("month", pa.int64(), metadata={"ARROW:extension:name": "pandas.period"})
    schema = pa.schema([("text", pa.string()), month])
    pq.write_table(pa.table([["a"], [600]], schema=schema), "rows.parquet")
    assert "--drop 'month'" in on_gpt2("score", "rows.parquet", status=2).err
