"""Runs every command in docs/commands.md and the README, with a tiny model for each real one."""

import re
import shlex
import shutil
import subprocess

import pytest
import tiny_models
from manual import README, ROOT, blocks, commands

import kvfork

ROWS = blocks("commands.md", "json")


@pytest.fixture(scope="module")
def long_llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "long-llama"
    return tiny_models.write_llama(folder, max_position_embeddings=16384)


@pytest.mark.parametrize("block", blocks("commands.md", "sh"), ids=lambda block: block.split()[1])
def test_the_commands_run(block, run, long_llama):
    shutil.copytree(ROOT / "examples", "examples")
    for line in block.splitlines():
        source, _, command = line.rpartition(" | ")
        piped = subprocess.check_output(source, shell=True) if source else b"Who pays?\n"
        program, *arguments = shlex.split(command, comments=True)
        assert program == "kvfork"
        if arguments[0] == "store":
            with kvfork.load(long_llama, threads=1, store=True) as model:
                name = model.read("The mill").prefix.stored_at.name
            arguments = [name if each == "NAME" else each for each in arguments]
        else:
            arguments += ["--model", long_llama, "--threads", 1]
        outcome = run(*arguments, stdin=piped)
        assert outcome.out or re.search("has the results|removed", outcome.err), line


def test_the_readmes_questions_are_answered(run, long_llama):
    shutil.copytree(ROOT / "examples", "examples")
    for arguments in commands(README, "kvfork"):
        call = (*arguments, "--model", long_llama, "--threads", 1)
        if arguments[0] == "ask":
            questions = [each for each in arguments[2:] if each.endswith("?")]
            assert run(*call, "--json").column("question") == questions
        else:
            assert "has the results" in run(*call).err


@pytest.mark.parametrize("block", ROWS, ids=range(len(ROWS)))
def test_the_rows_run(block, generate, long_llama):
    errors = generate("-", "--model", long_llama, stdin=block).column("error")
    assert errors == [None] * block.count("\n")
