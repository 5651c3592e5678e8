"""No command replaces, wipes or adds to a file that it reads, or that it did not write."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
import tiny_gguf

from kvfork.cli.failures import CommandError

MINE = '{"type": "string"}\n'


@pytest.fixture
def mine(in_own_folder):
    Path("rows.txt").write_text("Owls\n")
    (path := Path("mine.jsonl")).write_text(MINE)
    yield path
    assert path.read_text() == MINE


@pytest.mark.parametrize("name", ["same", "symbolic link", "hard link"])
@pytest.mark.parametrize(
    "line",
    [
        "score mine.jsonl",
        "generate rows.txt --json-schema mine.jsonl",
        "generate rows.txt --prefix-file mine.jsonl",
        "branch rows.txt --candidates 2 --allow-words mine.jsonl",
    ],
)
def test_no_input_can_be_the_output(on_gpt2, mine, line, name):
    output = Path("mine.jsonl" if name == "same" else "link.jsonl").absolute()
    if name != "same":
        (os.symlink if name == "symbolic link" else os.link)(mine, output)
    for flag in "--overwrite", "--resume":
        assert "also an input" in on_gpt2(*line.split(), "-o", output, flag, status=2).err


def test_a_models_file_cannot_be_the_output(generate, gpt2_folder, mine):
    config = shutil.copytree(gpt2_folder, Path("model")) / "config.json"
    Path("link.jsonl").symlink_to(config)
    outcome = generate("rows.txt", "-m", "model", "-o", "link.jsonl", "--overwrite", status=2)
    assert "also an input" in outcome.err
    assert config.read_bytes() == (gpt2_folder / "config.json").read_bytes()
    generate("rows.txt", "-m", "model", "-o", "model/out.jsonl")


def test_nor_can_any_part_of_a_gguf_file(generate, mine):
    first = tiny_gguf.write(Path("model"), parts=2)
    for part in Path("model").glob("*.gguf"):
        Path("link.jsonl").unlink(missing_ok=True)
        Path("link.jsonl").symlink_to(part)
        outcome = generate("rows.txt", "-m", first, "-o", "link.jsonl", "--overwrite", status=2)
        assert "also an input" in outcome.err
    generate("rows.txt", "-m", first, "-o", "model/out.jsonl")


def test_two_outputs_cannot_be_one_file(on_gpt2, mine):
    Path("page.html").symlink_to("out.csv")
    outcome = on_gpt2("surprisal", "rows.txt", "-o", "out.csv", "--html", "page.html", status=2)
    assert "is also --output out.csv" in outcome.err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("line", "streams"),
    [
        ("generate mine.jsonl", ["stdout"]),
        ("score -", ["stdin", "stdout"]),
        ("ask mine.jsonl Why?", ["stdout"]),
        ("ask rows.txt --questions mine.jsonl", ["stdout"]),
        ("ask rows.txt", ["stdin", "stdout"]),
        ("generate mine.jsonl", ["stdout", "stderr"]),
        ("generate - -o mine.jsonl --overwrite", ["stdin"]),
    ],
)
def test_no_redirection_leads_back_to_an_input(spawn, mine, line, streams):
    with mine.open("rb") as reading, mine.open("ab") as adding:
        given = {name: reading if name == "stdin" else adding for name in streams}
        process = spawn(*shlex.split(line), "-m", "./never-loaded", start_new_session=True, **given)
    _, complaint = process.communicate(timeout=60)
    assert process.returncode == 2
    assert complaint is None if "stderr" in streams else b"also an input" in complaint


@pytest.mark.parametrize(
    "text",
    [
        "{'text': 'a'}",
        '{"text": "a"}{"text": "b"}',
        '{"text": "a", "label": "cut sho',
        '{"id": 1, "text": "another ro',
        '{"name": "a", "error": null, "resume_key": null}\n',
        "{\\rtf1 Notes}",
    ],
)
def test_only_the_start_of_the_next_record_is_taken_for_a_stump(generate, text):
    generate("-", "-o", "out.jsonl", stdin="Owls\n")
    for before in b"", Path("out.jsonl").read_bytes():
        Path("out.jsonl").write_bytes(before + text.encode())
        outcome = generate("-", "-o", "out.jsonl", "--resume", stdin="Owls\nTea\n", status=1)
        assert "cannot resume" in outcome.err
        assert Path("out.jsonl").read_bytes() == before + text.encode()


@pytest.mark.parametrize("more", ["", "2,Tea\n"])
@pytest.mark.parametrize("added", ["Total" + "," * 10 + "\r\n", "Checked on Monday"])
def test_a_line_that_was_added_to_a_table_of_results_is_kept(generate, added, more):
    call, rows = ("-", "-o", "out.csv", "--resume"), "id,text\n1,Owls\n"
    generate(*call, stdin=rows)
    Path("out.csv").write_bytes(edited := Path("out.csv").read_bytes() + added.encode())
    assert "cannot resume" in generate(*call, stdin=rows + more, status=1).err
    assert Path("out.csv").read_bytes() == edited


def test_a_run_that_ends_before_its_first_result_replaces_nothing(on_gpt2, mine, monkeypatch):
    def fail(*_, **__):
        raise CommandError("no worker starts")

    monkeypatch.setattr("kvfork._batch.jobs.surprisal", fail)
    Path("page.html").write_text("Mine")
    on_gpt2("surprisal", "rows.txt", "-o", mine, "--html", "page.html", "--overwrite", status=1)
    assert Path("page.html").read_text() == "Mine"
