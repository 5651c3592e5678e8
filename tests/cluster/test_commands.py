"""`--ray`, against the same command in one process."""

import json
import socket
import subprocess
import sys

import psutil
import tiny_models
from click.testing import CliRunner

from kvfork._batch.ray.pool import BATCHES_A_WINDOW
from kvfork.cli import main

KVFORK = [sys.executable, "-m", "kvfork"]


def records(output):
    """Less the one field that depends on the cache."""
    return [json.loads(line) | {"cached_tokens": None} for line in output.splitlines()]


def in_one_process(arguments, lines):
    return records(CliRunner().invoke(main, arguments, "".join(lines)).stdout)


def workers():
    """Those of the cluster that this process started."""
    ours = {process.pid for process in psutil.Process().children(recursive=True)}
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if process.pid in ours and " ".join(process.info["cmdline"] or []).startswith("ray::Worker")
    ]


def test_every_row_comes_back_once_though_a_worker_is_killed(cluster, folder):
    window = BATCHES_A_WINDOW * 2 * 2
    rows = [{"id": i, "prompt": tiny_models.prose(2 + i % 7, seed=i)} for i in range(5 * window)]
    rows[5]["prompt"] = [10**7]
    lines = [json.dumps(row) + "\n" for row in rows]
    call = ["generate", "-", f"--model={folder}", "--max-new-tokens=5", "--batch-size=2"]
    call += ["--temperature=0.8", "--seed=1"]

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [*KVFORK, *call, "--ray-address", cluster]
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        # The later rows are held back, so the kill comes with work both done and still to do.
        process.stdin.write("".join(lines[: 3 * window]).encode())
        first = process.stdout.readline()
        workers()[0].kill()
        rest, notes = process.communicate("".join(lines[3 * window :]).encode())

    assert records(first + rest) == in_one_process(call, lines)
    assert process.returncode == 1
    for note in "2 workers with 1 core each", "a worker died", "line 6: ", "1 of 160 rows failed":
        assert note in notes.decode()


def test_with_no_address_a_local_cluster_resumes_one_processs_output(folder, tmp_path):
    lines = [f"{tiny_models.prose(4, seed=i)}\n" for i in range(6)]
    call, output = ["surprisal", "-", f"--model={folder}"], tmp_path / "out.jsonl"
    in_one_process([*call, f"--output={output}"], lines[:2])
    command = [*KVFORK, *call, f"--output={output}", "--resume", "--ray"]
    done = subprocess.run(command, input="".join(lines), text=True, capture_output=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert done.stderr.splitlines()[:2] == [
        "running on 1 worker with 1 core each",
        "resuming after 2 rows",
    ]
    assert records(output.read_text()) == in_one_process(call, lines)


def test_an_address_where_nothing_listens_is_refused(folder):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        command = [*KVFORK, "score", "-", f"--model={folder}", "--ray-address", address]
        done = subprocess.run(command, input="Owls hunt", text=True, capture_output=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: cannot join Ray at {address}: ")


def test_rows_that_start_alike_go_to_one_worker(cluster, folder):
    contexts = [tiny_models.prose(30, seed=i % 2) for i in range(8)]
    lines = [json.dumps({"context": each, "text": f" {i}"}) for i, each in enumerate(contexts)]
    command = [*KVFORK, "score", "-", f"--model={folder}", "--ray-address", cluster]
    done = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True)
    assert "2 workers" in done.stderr
    cached = [json.loads(line)["cached_tokens"] for line in done.stdout.splitlines()]
    assert (len(cached), sum(tokens < 30 for tokens in cached)) == (8, 2)
