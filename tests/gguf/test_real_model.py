"""SmolLM2-360M, as llama.cpp's tools make it in Q4_K_M."""

import subprocess
import sys
from pathlib import Path

import llama_cpp_tools as tools
import numpy as np
import pytest

import kvfork

NAME = "HuggingFaceTB/SmolLM2-360M-Instruct"
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smollm2")
    with kvfork.load(NAME) as original:
        wide = tools.convert(original.folder, folder / "wide.gguf", kind="MOSTLY_BF16")
    return tools.quantise(wide, folder / "SmolLM2-360M-Q4_K_M.gguf", "Q4_K_M")


def test_it_answers_the_demos_questions(file):
    command = [sys.executable, "-m", "kvfork", "ask", EXAMPLES / "contract.txt", "--model", file]
    command += ["--questions", EXAMPLES / "questions.txt"]
    answers = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for fact in ["Harrowmere pays", "31 March 2028", "$42", "does not renew automatically"]:
        assert fact in answers


def test_its_default_arithmetic_is_as_close_to_float32_as_llama_cpps(file):
    found = {}
    for dtype in ("float32", "auto"):
        with kvfork.load(file, dtype=dtype) as model:
            ids = model.tokenize((EXAMPLES / "contract.txt").read_text())[:768]
            found[dtype] = model.branch(ids, [[token] for token in ids[1:]]).next_logprobs()
    exact = found["float32"].astype(np.float64)

    def divergence(other):
        return (np.exp(exact) * (exact - other)).sum(axis=1).mean()

    ours = divergence(found["auto"])
    theirs = [divergence(tools.logprobs(file, ids, flash_attn=on)[1:]) for on in (False, True)]
    print(f"Mean KL from float32: kvfork {ours:.5f}, llama.cpp {min(theirs):.5f}")
    assert ours <= min(theirs) < 0.01
