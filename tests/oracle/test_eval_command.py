"""`kvfork eval`, as a user runs it."""

import json
import math
import os
import subprocess
import sys

import pytest

PASSAGES = ["The old ferry crossed the river.", "Owls hunt at night."]


def test_a_local_task_gives_the_librarys_figure(twins, tmp_path):
    pair, data = twins("gpt2"), tmp_path / "rows.jsonl"
    data.write_text("\n".join(json.dumps({"passage": each}) for each in PASSAGES))
    task = {
        "task": "roll",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}},
        "test_split": "test",
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "passage",
    }
    (tmp_path / "roll.yaml").write_text(json.dumps(task))

    command = [sys.executable, "-m", "kvfork", "eval", "--tasks", "./roll.yaml"]
    command += ["--model_args", f"pretrained={pair.source},threads=1", "--output_path", "out"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(tmp_path / "cache")}
    shown = subprocess.check_output(command, cwd=tmp_path, env=os.environ | offline, text=True)

    bits = -sum(each.logprob for each in pair.ours.score(PASSAGES, bos=True)) / math.log(2)
    (written,) = (tmp_path / "out").rglob("results*.json")
    reported = json.loads(written.read_text(encoding="utf-8"))["results"]["roll"]
    assert reported["bits_per_byte,none"] == pytest.approx(bits / sum(map(len, PASSAGES)))
    assert f"{reported['bits_per_byte,none']:.4f}" in shown
