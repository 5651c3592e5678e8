import json
import subprocess
import sys
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from kvfork.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def column(self, name):
        return [record[name] for record in self.records]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    """Runs a command in this process, and checks its status. A traceback fails the test."""

    def run(*arguments, stdin=None, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return Outcome(result.exit_code, result.stdout_bytes.decode(), result.stderr)

    return run


@pytest.fixture
def generate(run, gpt2_folder):
    """`kvfork generate` on the tiny GPT-2, for 4 tokens. Later flags replace earlier ones."""
    common = ("--model", gpt2_folder, "--threads", 1, "--max-new-tokens", 4)
    return lambda *arguments, **options: run("generate", *common, *arguments, **options)


@pytest.fixture
def on_gpt2(run, gpt2_folder):
    """Any command on the tiny GPT-2."""
    common = ("--model", gpt2_folder, "--threads", 1)
    return lambda command, *arguments, **options: run(command, *common, *arguments, **options)


@pytest.fixture
def ask(run, llama_folder):
    """`kvfork ask` on the tiny Llama, for 6 tokens."""
    common = ("--model", llama_folder, "--threads", 1, "--max-new-tokens", 6)
    return lambda *arguments, **options: run("ask", *common, *arguments, **options)


@pytest.fixture
def spawn():
    """Starts a command as a real process, with pipes for the streams that are not given."""
    processes = []

    def spawn(*arguments, **streams):
        command = [sys.executable, "-m", "kvfork", *map(str, arguments)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        processes.append(subprocess.Popen(command, **(pipes | streams)))
        return processes[-1]

    yield spawn
    for process in processes:
        with process:
            process.kill()
