"""Runs the program in docs/clusters.md, with a tiny model and one core for each worker."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from manual import blocks


@pytest.mark.usefixtures("cluster")
def test_the_stage_answers_every_row(folder, tmp_path):
    rows = {"contract": ["The mill is let.", "The ferry is sold."], "question": ["Who?", "When?"]}
    pq.write_table(pa.table(rows), tmp_path / "questions.parquet")
    (code,) = blocks("clusters.md", "python")
    for real, small in {
        '"HuggingFaceTB/SmolLM2-1.7B-Instruct"': repr(str(folder)),
        '"questions.parquet"': repr(str(tmp_path / "questions.parquet")),
        '"answers"': repr(str(tmp_path / "answers")),
        "threads=8": "threads=1",
    }.items():
        assert real in code
        code = code.replace(real, small)
    exec(code, {})
    answers = pq.read_table(tmp_path / "answers").to_pylist()
    assert sorted((row["question"], row["error"]) for row in answers) == [
        ("When?", None),
        ("Who?", None),
    ]
