"""Runs the examples of the server's pages, with a tiny model in the place of the real one."""

import json
import os
import shlex
import subprocess
from contextlib import closing

import pytest
import tiny_models
from manual import ROOT, blocks, replaced
from serve_process import SERVE, listening
from serving import MODEL, Client, serving

ADDRESS = "http://127.0.0.1:8000"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "long-llama"
    with serving(tiny_models.write_llama(folder, max_position_embeddings=8192)) as client:
        yield client.url


def test_the_openai_client_gets_a_reply(url):
    (code,) = blocks("serving.md", "python")
    names = {}
    exec(replaced(code, {ADDRESS: url, "HuggingFaceTB/SmolLM2-360M-Instruct": MODEL}), names)
    assert names["reply"].usage.completion_tokens > 0


def test_a_tools_result_is_sent_back(url):
    (code,) = blocks("openai-api.md", "python")
    names = {}
    exec(replaced(code, {ADDRESS: url, "messages=messages": "messages=messages, seed=1"}), names)
    assert names["messages"][-1]["role"] == "tool"
    assert names["reply"].usage.prompt_tokens_details.cached_tokens > 0


def test_every_request_by_curl_is_answered(url):
    script = "".join(block for block in blocks("serving.md", "sh") if "| post " in block)
    printed = subprocess.check_output(
        ["bash", "-euo", "pipefail", "-c", f"{{ {replaced(script, {ADDRESS: url})} }} | jq -s ."],
        cwd=ROOT,
        env=os.environ | {"no_proxy": "127.0.0.1"},
    )
    replies = json.loads(printed)
    assert len(replies) == script.count("\necho ") > 0
    assert [reply for reply in replies if "error" in reply] == []


def test_each_key_of_the_variable_has_its_own_documents(llama_folder, tmp_path):
    (line,) = [
        block for block in blocks("serving.md", "sh") if block.startswith("KVFORK_NAMED_KEY")
    ]
    program = shlex.join([*SERVE, f"--model={llama_folder}"])
    here = {"0.0.0.0": "127.0.0.1 --port 0", "/srv/kvfork": tmp_path, "kvfork serve": program}
    keys = {"ann_key": "first-secret", "bob_key": "second-secret"}
    command = ["bash", "-uc", f"exec env {replaced(line, here)}"]
    with listening(command, **keys) as (_, url):
        first, second = (closing(Client(url, key)) for key in keys.values())
        with first as owner, second as other:
            document = owner.read("The mill is let.")
            assert owner.http.get(document).status_code == 200
            assert other.http.get(document).status_code == 404
