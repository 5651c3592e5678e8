"""Log-probabilities tell every token from every other, parts of characters too."""

import pytest
import tiny_models
from serving import CHAT, serving


@pytest.mark.parametrize("stream", [False, True])
def test_the_bytes_of_a_replys_entries_join_to_its_text(server, llama, stream):
    assert len(llama.tokenize("🦉", bos=False)) == 4
    body = {"messages": CHAT, "regex": "🦉", "logprobs": True, "top_logprobs": 20}
    path = "/v1/chat/completions"
    replies = server.events(path, **body) if stream else [server.post(path, **body)]
    parts = [reply["choices"][0]["logprobs"] for reply in replies]
    entries = [entry for part in parts if part for entry in part["content"]]
    assert bytes(byte for entry in entries for byte in entry["bytes"]) == b"\xf0\x9f\xa6\x89"
    assert entries[0]["token"] == r"bytes:\xf0"
    assert all(x["bytes"] is not None for entry in entries for x in entry["top_logprobs"])


def test_an_end_token_adds_bytes_only_where_it_adds_text(server, llama):
    body = {"messages": CHAT, "logprobs": True, "max_tokens": 1}
    body["logit_bias"] = {str(llama.info().end_token_ids[0]): 100}
    for ignore_eos in (False, True):
        (choice,) = server.post("/v1/chat/completions", ignore_eos=ignore_eos, **body)["choices"]
        (entry,) = choice["logprobs"]["content"]
        assert bytes(entry["bytes"]).decode() == choice["message"]["content"]
        assert bool(entry["bytes"]) == ignore_eos


def test_no_alternative_is_lost_to_one_that_prints_alike(tmp_path):
    # The ids past the tokenizer's have no text at all.
    with serving(tiny_models.write_gpt2(tmp_path, vocab_size=640)) as server:
        text = "老船夫每天早上过河"
        reply = server.post("/v1/completions", prompt=text, echo=True, logprobs=20, max_tokens=0)
        score = server.model.score(text, bos=False, top_logprobs=20)
    found = reply["choices"][0]["logprobs"]
    assert found["tokens"] == [f"bytes:\\x{byte:02x}" for byte in text.encode()]
    assert any(name.startswith("token_id:") for top in found["top_logprobs"][1:] for name in top)
    for i in range(1, len(score.token_ids)):
        expected = dict(score.top_logprobs[i]) | {score.token_ids[i]: score.logprobs[i]}
        assert list(found["top_logprobs"][i].values()) == list(expected.values())
        assert found["top_logprobs"][i][found["tokens"][i]] == score.logprobs[i]
