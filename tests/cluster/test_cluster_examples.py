"""Runs the examples in docs/clusters.md, with a tiny model and one core for each worker."""

import json
import shlex
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from manual import blocks, commands, replaced


@pytest.mark.parametrize("arguments", commands("clusters.md", "kvfork"), ids=lambda each: each[0])
def test_the_commands_write_every_row(arguments, cluster, folder, tmp_path):
    field = {"score": "text", "generate": "prompt"}[arguments[0]]
    (tmp_path / "rows.jsonl").write_text(json.dumps({"id": "a", field: "The mill is let."}))
    if "--ray" not in arguments:
        arguments = shlex.split(replaced(shlex.join(arguments), {"head.example.org:6379": cluster}))
    command = [sys.executable, "-m", "kvfork", *arguments, f"--model={folder}", "--threads=1"]
    subprocess.run(command, cwd=tmp_path, check=True)
    row = json.loads((tmp_path / arguments[arguments.index("-o") + 1]).read_text())
    assert (row["id"], row["error"]) == ("a", None)


@pytest.mark.usefixtures("cluster")
def test_the_stage_answers_every_row(folder, tmp_path):
    rows = {"contract": ["The mill is let.", "The ferry is sold."], "question": ["Who?", "When?"]}
    pq.write_table(pa.table(rows), tmp_path / "questions.parquet")
    (code,) = blocks("clusters.md", "python")
    small = {
        '"HuggingFaceTB/SmolLM2-1.7B-Instruct"': repr(str(folder)),
        '"questions.parquet"': repr(str(tmp_path / "questions.parquet")),
        '"answers"': repr(str(tmp_path / "answers")),
        "threads=8": "threads=1",
    }
    exec(replaced(code, small), {})
    answers = pq.read_table(tmp_path / "answers").to_pylist()
    assert sorted((row["question"], row["error"]) for row in answers) == [
        ("When?", None),
        ("Who?", None),
    ]
