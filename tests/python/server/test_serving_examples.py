"""Runs the clients in docs/serving.md, with a tiny model in the place of the real one."""

import json
import os
import subprocess

import pytest
import tiny_models
from manual import ROOT, blocks
from serving import MODEL, serving

ADDRESS = "http://127.0.0.1:8000"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "long-llama"
    with serving(tiny_models.write_llama(folder, max_position_embeddings=8192)) as client:
        yield client.url


def test_the_openai_client_gets_a_reply(url):
    (code,) = blocks("serving.md", "python")
    names = {}
    exec(code.replace(ADDRESS, url).replace("HuggingFaceTB/SmolLM2-360M-Instruct", MODEL), names)
    assert names["reply"].usage.completion_tokens > 0


def test_every_request_by_curl_is_answered(url):
    script = "".join(block for block in blocks("serving.md", "sh") if "| post " in block)
    printed = subprocess.check_output(
        ["bash", "-euo", "pipefail", "-c", f"{{ {script.replace(ADDRESS, url)} }} | jq -s ."],
        cwd=ROOT,
        env=os.environ | {"no_proxy": "127.0.0.1"},
    )
    replies = json.loads(printed)
    assert len(replies) == script.count("\necho ") > 0
    assert [reply for reply in replies if "error" in reply] == []
