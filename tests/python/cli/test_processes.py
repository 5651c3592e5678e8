"""What only a real process can show: kills, signals, pipes and terminals."""

import json
import os
import pty
import resource
import select
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest
import tiny_models

PATIENCE = 60  # Seconds. Only a failing test waits for it.


@pytest.fixture
def start_generate(spawn, gpt2_folder):
    common = ("--model", gpt2_folder, "--threads", 1, "--max-new-tokens", 4)
    return lambda *arguments, **streams: spawn("generate", *common, *arguments, **streams)


@pytest.fixture
def terminal():
    """The two ends of a pseudo-terminal: the user's, and the program's."""
    user, program = pty.openpty()
    if hasattr(termios, "tcsetwinsize"):
        termios.tcsetwinsize(program, (24, 100))
    yield user, program
    os.close(user)
    os.close(program)


def send(process, text):
    process.stdin.write(text.encode())
    process.stdin.flush()


def read_until(descriptor, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([descriptor], [], [], PATIENCE)[0], seen
        more = os.read(descriptor, 1)
        assert more, seen
        seen += more
    return seen


def wait_for_lines(path, count):
    deadline = time.monotonic() + PATIENCE
    while not path.exists() or path.read_bytes().count(b"\n") < count:
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_killed_runs_resume_with_no_row_lost_or_doubled(start_generate, generate, gpt2):
    prompts = [tiny_models.prose(1 + row % 9, seed=row) for row in range(600)]
    lengths = [1 + row * 7 % 20 for row in range(600)]
    lines = [
        json.dumps({"id": row, "prompt": prompts[row], "max_new_tokens": lengths[row]}) + "\n"
        for row in range(600)
    ]
    output = Path("out.jsonl")
    flags = ("-", "-o", output, "--resume", "--temperature", 1, "--seed", 1)
    for written, sent in [(20, 250), (270, 500)]:
        # Its input stays open, so the run cannot end before the kill.
        process = start_generate(*flags)
        send(process, "".join(lines[:sent]))
        wait_for_lines(output, written)
        process.kill()
        assert process.wait() == -signal.SIGKILL

    assert "resuming after" in generate(*flags, stdin="".join(lines)).err

    records = [json.loads(line) for line in output.read_bytes().splitlines()]
    expected = gpt2.generate(prompts, max_new_tokens=lengths, temperature=1, seed=1)
    assert [record["id"] for record in records] == list(range(600))
    assert [record["logprobs"] for record in records] == [each.logprobs for each in expected]


def test_a_result_is_written_before_the_next_row_arrives(start_generate):
    process = start_generate("-", "--keep", "prompt")
    for prompt in ("Owls", "Snow"):
        send(process, prompt + "\n")
        assert json.loads(read_until(process.stdout.fileno(), b"\n"))["prompt"] == prompt
    assert process.communicate(timeout=PATIENCE) == (b"", b"")
    assert process.returncode == 0


def test_ctrl_c_stops_a_long_run_without_a_traceback(start_generate):
    endless = {"prompt": "Owls", "max_new_tokens": 1000, "ignore_eos": True, "n": 50}
    process = start_generate("-")
    send(process, '{"prompt": "Owls"}\n' + f"{json.dumps(endless)}\n" * 200)
    read_until(process.stdout.fileno(), b"\n")
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 128 + signal.SIGINT
    assert process.stderr.read().strip() == b"interrupted"


def test_ctrl_c_during_the_import_ends_the_command_in_silence():
    script = """
import signal, sys, _kvfork_launcher

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "kvfork.model":
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(interrupt)
_kvfork_launcher.main()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (-signal.SIGINT, b"")


def test_a_closed_pipe_ends_the_run_in_silence(start_generate):
    process = start_generate("-")
    process.stdout.close()
    send(process, "Owls\n" * 100)
    assert process.wait(PATIENCE) == 128 + signal.SIGPIPE
    assert process.stderr.read() == b""


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_line_of_error(start_generate):
    with Path("/dev/full").open("wb") as full:
        process = start_generate("-", stdout=full)
    assert process.communicate(b"Owls\n", PATIENCE)[1] == b"error: No space left on device\n"
    assert process.returncode == 1


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_a_run_that_fills_the_disk_names_its_file_and_resumes(start_generate, generate, output):
    def leave_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    Path("rows.txt").write_text("Owls\n" * 30)
    process = start_generate("rows.txt", "-o", output, preexec_fn=leave_little_room)
    (line,) = process.communicate(timeout=PATIENCE)[1].decode().splitlines()
    assert line.startswith(f"error: cannot write {output}: ")
    assert (process.returncode, line.endswith("--resume")) == (1, True)
    assert "results of 30 rows" in generate("rows.txt", "-o", output, "--resume").err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_help_that_cannot_be_written_is_one_line_of_error(spawn):
    with Path("/dev/full").open("wb") as full:
        process = spawn("--help", stdout=full)
    assert process.communicate(timeout=PATIENCE)[1] == b"error: No space left on device\n"


def test_a_closed_stderr_costs_no_result(start_generate):
    process = start_generate("-", stderr=None, preexec_fn=lambda: os.close(2))
    assert process.communicate(b'{"prompt": "Owls", "odd": 1}\n', PATIENCE)[0].count(b"\n") == 1
    assert process.returncode == 0


def test_a_terminal_gets_a_progress_bar(start_generate, terminal):
    user, program = terminal
    Path("rows.txt").write_text("Owls\n" * 7)
    process = start_generate("rows.txt", stderr=program)
    read_until(user, b"0/7")
    assert process.communicate(timeout=PATIENCE)[0].count(b"\n") == 7


def test_the_bar_of_extract_counts_documents(spawn, terminal, llama_folder):
    user, program = terminal
    Path("a.txt").write_text("Owls")
    Path("b.txt").write_text("Snow")
    Path("terms.json").write_text('{"properties": {"cold": {"type": "boolean"}}}')
    flags = ("--schema", "terms.json", "--model", llama_folder, "--threads", 1)
    process = spawn("extract", ".", *flags, stderr=program)
    assert b"0/2" in read_until(user, b"documents/s")
    assert process.communicate(timeout=PATIENCE)[0].count(b"\n") == 2


def test_the_prompt_loop_outlives_an_interrupted_answer(spawn, terminal):
    user, program = terminal
    Path("lease.txt").write_text(tiny_models.prose(20))
    # An answer this long cannot end before the interrupt.
    folder = tiny_models.write_llama(Path("model"), max_position_embeddings=131072)
    flags = ("--model", folder, "--threads", 1, "--max-new-tokens", 100000, "--ignore-eos")
    process = spawn("ask", "lease.txt", *flags, stdin=program, stdout=program, stderr=program)
    assert b"start it with + to follow up" in read_until(user, b"> ")
    os.write(user, b"Who pays?\n")
    read_until(user, b"Who pays?\r\n")
    read_until(user, b" ")
    process.send_signal(signal.SIGINT)
    read_until(user, b"stopped")
    read_until(user, b"> ")
    os.write(user, b"\x04")
    assert process.wait(PATIENCE) == 0


def test_starting_up_imports_nothing_heavy():
    script = "import sys, kvfork.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "click" in loaded
    assert not {"huggingface_hub", "jinja2", "numpy", "tqdm"} & set(loaded)
