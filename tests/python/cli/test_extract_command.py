import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import tiny_models
from row_files import read_csv
from sample_files import SCAN, write_pdf

import kvfork
from kvfork._files.reading import read_with_doubts
from kvfork.cli.failures import CommandError
from kvfork.cli.tables import resume_by_name
from kvfork.cli.tables.rows import Row, Table
from kvfork.cli.tables.writer import Destination, open_writer, output_columns

FIELDS = {
    "payer": {"enum": ["tenant", "owner"], "description": "Who pays for heating?"},
    "renews": {"type": "boolean", "description": "Does the lease renew?"},
}
NAMES = ["a.pdf", "b.txt", "old/c.txt"]


def write_schema(fields):
    schema = {"type": "object", "properties": fields}
    Path("terms.json").write_text(json.dumps(schema))
    return schema


@pytest.fixture(autouse=True)
def schema(in_own_folder):
    Path("docs/old").mkdir(parents=True)
    write_pdf("docs/a.pdf", ["The lease does not renew.", "The tenant pays for heating."])
    Path("docs/b.txt").write_text("The owner pays for heating.")
    Path("docs/old/c.txt").write_text("This lease will renew.")
    return write_schema(FIELDS)


@pytest.fixture
def extract(run, llama_folder):
    common = ("--schema", "terms.json", "--model", llama_folder, "--threads", 1)
    return lambda *arguments, **options: run("extract", *common, *arguments, **options)


@pytest.fixture
def files_read(monkeypatch):
    names = []

    def noting(path, *, name, **more):
        names.append(name)
        return read_with_doubts(path, name=name, **more)

    monkeypatch.setattr("kvfork.cli.commands.extract.read_with_doubts", noting)
    return names


def test_each_document_has_the_librarys_values_and_sources(extract, llama, schema):
    library = llama.library()
    library.put(Path("docs"))
    records = extract("docs").records
    assert [record["document"] for record in records] == NAMES
    for record in records:
        found = library[record["document"]].extract(schema)
        for field, source in found.sources.items():
            cells = [record[field + suffix] for suffix in ("", "_source", "_page")]
            assert cells == [found.values[field], source and source.text, source and source.page]
    assert records[0]["payer_page"] == 2
    assert extract("docs", "--batch-size", 3).records == records


@pytest.mark.parametrize("output", ["docs/out.parquet", "docs/out.tsv"])
def test_a_table_in_the_folder_is_brought_up_to_date(extract, files_read, output):
    extract("docs", "-o", output)
    Path("docs/b.txt").write_text("Nobody pays for heating.")
    files_read.clear()
    extract("docs", "-o", output, "--resume")
    assert files_read == ["b.txt"]
    Path(output).rename(moved := Path(output).name)
    if output.endswith("tsv"):
        extract("docs", "-o", "fresh.csv")
        assert read_csv(moved, "\t") == read_csv("fresh.csv")
    else:
        assert pq.read_table(moved).to_pylist() == extract("docs").records


def test_several_paths_keep_alike_names_apart(extract):
    Path("docs/old/b.txt").write_text("Another.")
    names = extract("docs/old", "docs/b.txt", "docs/old/c.txt").column("document")
    assert names == ["docs/old/b.txt", "docs/b.txt", "docs/old/c.txt"]


def test_a_document_may_be_longer_than_the_context(extract):
    filler = "\n\n".join(tiny_models.prose(60, seed) + "." for seed in range(120))
    Path("long.txt").write_text(f"{filler}\n\nZebras graze here.\n\n{filler}")
    write_schema({"zebras": {"type": "boolean", "description": "Zebras graze?"}})
    assert "Zebras graze here." in extract("long.txt").records[0]["zebras_source"]


def test_a_bad_file_is_a_row_until_it_is_mended_or_removed(extract, files_read):
    Path("docs/a.pdf").write_bytes(b"%PDF-1.4\n")
    Path("docs/blank.txt").touch()
    call = ("docs", "-o", "out.csv", "--resume")
    outcome = extract(*call, status=1)
    assert "2 of 4 documents failed" in outcome.err
    errors = [row["error"] for row in read_csv("out.csv")]
    assert ["a.pdf" in errors[0], errors[1], "blank.txt" in errors[2]] == [True, "", True]

    write_pdf("docs/a.pdf", ["Mended."])
    Path("docs/blank.txt").unlink()
    files_read.clear()
    extract(*call)
    assert files_read == ["a.pdf"]
    extract("docs", "-o", "fresh.csv")
    assert Path("out.csv").read_bytes() == Path("fresh.csv").read_bytes()


def test_a_value_that_is_cut_short_fails_alone_and_may_be_given_more_room(extract):
    long = " ".join(["the ferry crossed"] * 6)
    write_schema({"short": {"const": 1}, "long": {"type": "string", "pattern": f"^{long}$"}})
    call = ("docs/b.txt", "-o", "out.csv", "--resume")
    assert "docs/b.txt: field 'long'" in extract(*call, "--max-new-tokens", 5, status=1).err
    (row,) = read_csv("out.csv")
    assert (row["short"], row["long"], "--max-new-tokens" in row["error"]) == ("1", "", True)
    extract(*call)
    assert read_csv("out.csv")[0]["long"] == long


def test_resuming_runs_only_what_is_new_or_changed(extract, files_read):
    extract("docs", "-o", "out.csv")
    before = read_csv("out.csv")
    shutil.copytree("docs", "moved", copy_function=shutil.copyfile)
    Path("moved/a.pdf").unlink()
    Path("moved/0.txt").write_text("The first by name.")
    Path("moved/b.txt").write_text("Nobody pays for heating.")
    files_read.clear()
    outcome = extract("moved", "-o", "out.csv", "--resume")
    assert files_read == ["b.txt", "0.txt"]
    assert "keeps the results of 1 file" in outcome.err
    after = read_csv("out.csv")
    assert [row["document"] for row in after] == [*NAMES, "0.txt"]
    assert (after[0], after[2]) == (before[0], before[2])
    assert after[1]["payer_source"] == "Nobody pays for heating."


def write_names(output, names):
    """With no model. Returns the names that it ran."""
    table = Table("docs", "files", ("document",), (Row(0, {}, {"document": x}) for x in names))
    keys, columns = resume_by_name.NamedKeys("a job"), output_columns(table, {"value": str})
    destination = Destination(Path(output), resume=True)
    with open_writer(destination, table, columns, keys, resume_by_name.find_done) as writer:
        rows = list(writer.rows)
        for row in rows:
            writer.write(row, [{"value": '"é",\r\n', "error": None}])
    return [row.kept["document"] for row in rows]


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.tsv"])
def test_an_output_cut_at_any_byte_resumes_to_the_same_bytes(output, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    names = ["=é, 1.txt", "'=é, 1.txt", "README"]
    write_names(output, names)
    whole, counts = Path(output).read_bytes(), set()
    for size in range(len(whole) + 1):
        Path(output).write_bytes(whole[:size])
        counts.add(len(write_names(output, names)))
        assert Path(output).read_bytes() == whole, size
    assert counts == {3, 2, 1, 0}


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.tsv"])
def test_half_a_row_goes_even_if_its_file_has_gone_but_a_persons_line_stays(output):
    write_names(output, ["a.txt", "gone.txt"])
    Path(output).write_bytes(Path(output).read_bytes()[:-10])
    assert write_names(output, ["0.txt", "a.txt"]) == ["0.txt"]
    whole = Path(output).read_bytes()
    assert b"gone" not in whole

    Path(output).write_bytes(edited := whole + b"Checked on Monday")
    with pytest.raises(CommandError, match="cannot resume"):
        write_names(output, ["0.txt", "a.txt", "b.txt"])
    assert Path(output).read_bytes() == edited


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.tsv"])
def test_another_jobs_output_is_left_alone(extract, output):
    call = ("docs/b.txt", "-o", output, "--resume")
    extract(*call)
    finished = Path(output).read_bytes()
    assert "cannot resume" in extract(*call, "--instructions", "Be brief.", status=1).err
    for fields in FIELDS | {"renews": {"type": "boolean"}}, {"other": {"type": "boolean"}}:
        write_schema(fields)
        assert "cannot resume" in extract(*call, status=1).err
    assert Path(output).read_bytes() == finished


def test_the_commands_own_files_are_no_documents(extract):
    shutil.rmtree("docs/old")
    call = (".", "-o", "docs/out.csv", "--resume", "--store", "kept")
    extract(*call)
    Path("link.csv").symlink_to("docs/out.csv")
    extract(*call)
    assert [row["document"] for row in read_csv("link.csv")] == ["docs/a.pdf", "docs/b.txt"]
    assert "also an input" in extract("link.csv", *call, status=2).err


def test_fields_named_as_other_columns_lose_nothing(extract):
    names = ["document", "Error", "error_2", "resume_key", "fee", "fee_source"]
    write_schema({name: {"const": f"my {name}"} for name in names})
    outcome = extract("docs/b.txt", "-o", "out.csv")
    (row,) = read_csv("out.csv")
    assert len(row) == 4 + 3 * len(names)
    columns = ["document_2", "Error_3", "error_2", "resume_key_2", "fee", "fee_source"]
    assert [row[column] for column in columns] == [f"my {name}" for name in names]
    assert (row["document"], row["error"], "fee_source_2" in row) == ("docs/b.txt", "", True)
    assert "'Error_3'" in outcome.err


def test_no_cell_is_a_formula(extract):
    Path("sheet").mkdir()
    Path("sheet/@name.txt").write_text("=SUM(A1) pays for heating.")
    write_schema({"+payer": {"const": "-A1", "description": "Who pays for heating?"}})
    extract("sheet", "-o", "out.csv")
    assert list(read_csv("out.csv")[0].items())[:3] == [
        ("document", "'@name.txt"),
        ("'+payer", "'-A1"),
        ("'+payer_source", "'=SUM(A1) pays for heating."),
    ]


def test_a_store_is_written_only_when_it_is_named(extract):
    assert "no effect" in extract("docs/b.txt", "--store-limit", "1GB").err
    extract("docs/b.txt", "--store", "mine")
    assert (len(kvfork.Store("mine").list()), kvfork.Store().list()) == (1, [])


@pytest.mark.parametrize(
    ("arguments", "fields", "message"),
    [
        (["missing"], FIELDS, "'missing' does not exist"),
        (["docs"], {}, "terms.json has no properties"),
        (["docs"], {"fee": {"type": "money"}}, "--schema terms.json: "),
        (["docs", "--resume"], FIELDS, "--resume needs --output"),
    ],
)
def test_a_wrong_call_is_refused_before_any_document(extract, arguments, fields, message):
    write_schema(fields)
    outcome = extract(*arguments, status=2)
    assert (message in outcome.err, outcome.out) == (True, "")


def test_a_page_that_was_not_read_is_named_in_its_row(extract):
    write_pdf("docs/a.pdf", ["The lease does not renew.", SCAN])
    outcome = extract("docs")
    scanned, *others = outcome.column("warnings")
    assert ("a.pdf: page 2 is a scan" in scanned, others) == (True, [None, None])
    assert f"warning: {scanned}" in outcome.err


@pytest.mark.parametrize("flags", [[], ["--resume"], ["--overwrite"]])
def test_a_document_in_the_folder_is_never_the_output(extract, flags):
    Path("docs/rents.csv").write_text(text := "document,rent\nA,900\n")
    error = extract("docs", "-o", "docs/rents.csv", *flags, status=2).err
    assert ("is a document in docs" in error, "--overwrite" in error) == (True, False)
    assert Path("docs/rents.csv").read_text() == text


def test_its_own_json_lines_in_the_folder_go_on(extract):
    call = ("docs/old", "-o", output := Path("docs/old/out.jsonl"), "--resume")
    extract(*call)
    whole = output.read_bytes()
    for size in len(whole), 30:
        output.write_bytes(whole[:size])
        assert "out.jsonl is not read as a document" in extract(*call).err
        assert output.read_bytes() == whole
