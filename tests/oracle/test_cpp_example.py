"""The C++ example gives the tokens that the Python package does."""

import subprocess
from pathlib import Path

from huggingface_hub import hf_hub_download

import kvfork

PROGRAM = Path(__file__).parents[2] / "build/python/examples/cpp/kvfork_example"
GPT2 = "openai-community/gpt2"


def test_the_cpp_example_continues_its_text_as_python_does():
    with kvfork.load(GPT2) as model:
        expected = model.generate("The cat sat on the mat. The cat", max_new_tokens=8).token_ids
    folder = Path(hf_hub_download(GPT2, "config.json", local_files_only=True)).parent

    printed = subprocess.run([PROGRAM, folder], capture_output=True, text=True, check=True).stdout

    assert f"row 0 reused 7 tokens: {' '.join(map(str, expected))}\n" in printed
    assert printed.count(" leads to ") == 4
