"""Runs the manual's commands that need lm-evaluation-harness, with the models that they name."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from data_sets import write_data_sets
from manual import commands, replaced


@pytest.fixture
def evaluate(tmp_path):
    """Runs a module as a program, and gives the perplexity in the table that it prints."""
    environment = os.environ | write_data_sets(tmp_path) | {"no_proxy": "127.0.0.1"}

    def evaluate(module, arguments):
        command = [sys.executable, "-m", module, *arguments]
        table = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        return float(re.search(r"\|perplexity *\|[^|]*\| *([\d.]+)", table)[1])

    return evaluate


def test_kvfork_eval_reports_a_perplexity(evaluate):
    (arguments,) = commands("evaluation.md", "kvfork")
    assert 1 < evaluate("kvfork", arguments) < 100


def test_the_harness_evaluates_the_server(evaluate):
    (serve, *_), (arguments,) = (
        commands("serving.md", "kvfork"),
        commands("openai-api.md", "lm_eval"),
    )
    command = [sys.executable, "-m", "kvfork", *serve, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if "http://127.0.0.1:" in line).split()[-1]
            line = replaced(shlex.join(arguments), {"http://127.0.0.1:8000": url})
            assert 1 < evaluate("lm_eval", shlex.split(line)) < 100
        finally:
            server.terminate()
