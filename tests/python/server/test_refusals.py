"""Bad input gets a 4xx in OpenAI's shape, which names the field and the counts."""

import json
import re
import select
import socket

import openai
import pytest
import schemathesis
import tiny_models
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import given as for_all
from schemathesis.checks import not_a_server_error
from serving import CHAT, CHAT_TOOLS, MODEL, receive_until, serving

from kvfork.server.limits import Limits

JSON = {"Content-Type": "application/json"}
GOOD = {
    "/v1/completions": {"prompt": "The sea is"},
    "/v1/chat/completions": {"messages": CHAT, "max_tokens": 2},
    "/v1/responses": {"input": "Name a fruit.", "max_output_tokens": 2},
    "/v1/documents": {"text": "Owls hunt."},
    "/ask": {"questions": "Why?", "max_new_tokens": 2},
    "/choose": {"questions": "Why?", "options": ["Yes", "No"]},
    "/extract": {"json_schema": {"properties": {"hunts": {"type": "boolean"}}}},
    "/v1/search": {"query": "owls"},
    "/v1/ask": {"questions": "Owls?", "max_new_tokens": 2},
    "/v1/score": {"texts": "Owls hunt."},
    "/v1/branch": {"text": "Owls hunt.", "candidates": 2},
}
TOO_LONG = [7] * 5000
WIDE = {"properties": {f"field {i}": {"type": "boolean"} for i in range(257)}}
PICTURE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "cat.png"}}]}]
SEEN = [{"role": "user", "content": [{"type": "input_image", "image_url": "cat.png"}]}]
SEALED = [{"type": "reasoning", "summary": [], "encrypted_content": "gAAA"}]
ONLY_EAT = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "eat"}]}


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


@pytest.mark.parametrize(
    ("path", "change", "param", "message"),
    [
        ("/v1/completions", {"prompt": None}, "prompt", "required"),
        ("/v1/completions", {"prompt": []}, "prompt", "one or more"),
        ("/v1/completions", {"prompt": ""}, "prompt", "empty; give some text$"),
        ("/v1/completions", {"prompt": [1, "a"]}, "prompt", "a string, a list of token ids"),
        ("/v1/completions", {"prompt": ["a", [99999]]}, "prompt", "Row 1.*99999"),
        ("/v1/completions", {"prompt": TOO_LONG}, "prompt", '5000 .*4096.*"truncate": "left"'),
        ("/v1/completions", {"prompt": ["a"] * 513, "n": 2}, "prompt", "1,026 rows.*1,024"),
        ("/v1/completions", {"n": 129}, "n", "129.*128"),
        ("/v1/completions", {"n": "2"}, "n", "integer"),
        ("/v1/completions", {"max_tokens": -1}, "max_tokens", "-1"),
        (
            "/v1/completions",
            {"max_tokens": 4000, "n": 99, "logprobs": 9},
            "max_tokens",
            "1,048,576",
        ),
        ("/v1/completions", {"temperature": -1}, "temperature", "-1"),
        ("/v1/completions", {"top_p": 2}, "top_p", "from 0 to 1"),
        ("/v1/completions", {"temperature": 0, "top_p": 2}, "top_p", "from 0 to 1"),
        ("/v1/completions", {"logprobs": 21}, "logprobs", "21.*20"),
        ("/v1/completions", {"logit_bias": {"99999": 1}}, "logit_bias", "99999"),
        ("/v1/completions", {"stop": ["a"] * 33}, "stop", "up to 32"),
        ("/v1/completions", {"stream_options": {}}, "stream_options", "needs stream"),
        ("/v1/completions", {"best_of": 2}, "best_of", "not an option"),
        ("/v1/completions", {"suffix": "end"}, "suffix", "not an option"),
        ("/v1/completions", {"echo": True, "truncate": "left"}, "truncate", "echo"),
        ("/v1/completions", {"stop": "a" * 257}, "stop", "1 to 256"),
        ("/v1/completions", {"regex": "a" * 1_000_001}, "regex", "1,000,000"),
        ("/v1/chat/completions", {"messages": CHAT * 2049}, "messages", "2048"),
        ("/v1/completions", {"regex": "("}, "regex", "regex"),
        ("/v1/completions", {"stop_token_ids": [99999]}, "stop_token_ids", "99999"),
        ("/v1/chat/completions", {"stop_token_ids": [5], "regex": "a"}, "stop_token_ids", "cut"),
        ("/v1/chat/completions", {"top_k": -2}, "top_k", "-2"),
        ("/v1/chat/completions", {"tools": [{"type": "custom"}]}, "tools[0].type", "custom"),
        ("/v1/chat/completions", {"tools": CHAT_TOOLS * 2}, "tools", "pick"),
        ("/v1/chat/completions", {"tools": CHAT_TOOLS * 1025}, "tools", "1024"),
        ("/v1/chat/completions", {"tool_choice": "required"}, "tool_choice", "tools"),
        ("/v1/chat/completions", {"tool_choice": "any"}, "tool_choice", '"required"'),
        ("/v1/chat/completions", {"web_search_options": {}}, "web_search_options", "not an"),
        ("/v1/chat/completions", {"reasoning_effort": "hard"}, "reasoning_effort", "'high'"),
        ("/v1/responses", {"previous_response_id": "r"}, "previous_response_id", "whole conv"),
        ("/v1/responses", {"conversation": "c"}, "conversation", "nothing is stored"),
        ("/v1/responses", {"prompt": {"id": "p"}}, "prompt", "nothing is stored"),
        ("/v1/responses", {"background": True}, "background", "nothing is stored"),
        ("/v1/responses", {"input": [{"id": "msg_1"}]}, "input[0]", "nothing is stored"),
        ("/v1/responses", {"input": [{"type": "web_search_call"}]}, "input[0]", "built in"),
        ("/v1/responses", {"input": SEALED}, "input[0].encrypted_content", "in content"),
        ("/v1/responses", {"input": SEEN}, "input[0].content[0].type", "images"),
        ("/v1/responses", {"input": []}, "input", "empty"),
        ("/v1/responses", {"input": 5}, "input", "a string or a list"),
        ("/v1/responses", {"input": CHAT * 2049}, "input", "2,049 items.*2,048"),
        ("/v1/responses", {"input": CHAT * 400, "text": {}}, "input", r"\d+ tokens.*4096"),
        ("/v1/responses", {"tools": [{"type": "web_search"}]}, "tools[0].type", "built-in"),
        ("/v1/responses", {"tool_choice": {"type": "file_search"}}, "tool_choice", "function"),
        ("/v1/responses", {"tool_choice": ONLY_EAT}, "tool_choice", "'eat'"),
        ("/v1/responses", {"truncation": "auto"}, "truncation", "not an option"),
        ("/v1/responses", {"include": ["message.output_text.logprobs"]}, "include", "chat"),
        ("/v1/responses", {"n": 2}, "n", "chat"),
        (
            "/v1/responses",
            {"text": {"format": {"type": "json_schema", "schema": {"type": "colour"}}}},
            "text.format",
            "colour",
        ),
        ("/v1/chat/completions", {"messages": PICTURE}, "messages[0].content", "image_url.* only"),
        ("/v1/chat/completions", {"messages": [{"role": "user"}]}, "messages", "needs content"),
        ("/v1/chat/completions", {"messages": CHAT * 400}, "messages", r"\d+ tokens.*4096"),
        ("/v1/chat/completions", {"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ("/v1/chat/completions", {"max_completion_tokens": 3}, "max_tokens", "differ"),
        (
            "/v1/chat/completions",
            {"response_format": as_format({"type": 5})},
            "response_format",
            "",
        ),
        (
            "/v1/chat/completions",
            {"response_format": {"type": "json_schema"}},
            "response_format",
            "",
        ),
        ("/v1/documents", {"name": "a" * 257}, "name", "256"),
        (
            "/v1/documents",
            {"chat_template_kwargs": {"a": "a" * 262_144}},
            "chat_template_kwargs",
            "262,144",
        ),
        (
            "/v1/documents",
            {"chat_template_kwargs": {"messages": []}},
            "chat_template_kwargs",
            "cannot set",
        ),
        ("/v1/score", {"bos": 1}, "bos", "a token's spelling"),
        ("/v1/score", {"bos": "<|none|>"}, "bos", "<|none|>"),
        ("/v1/score", {"context": "a", "context_separator": ["", ""]}, "context_separator", "2"),
        ("/v1/documents", {"text": " "}, "text", "empty"),
        ("/v1/documents", {"text": TOO_LONG, "stream": True}, "text", r"\d+ tokens.*4096"),
        ("/v1/documents", {"path": "lease.txt"}, "path", "not an option"),
        ("/ask", {"questions": ["Why?", " "], "stream": True}, "questions", "Row 1.*empty"),
        ("/ask", {"history": [["Why?"]]}, "history[0]", "2 items"),
        ("/ask", {"json_schema": {"type": "colour"}}, "json_schema", "colour"),
        ("/ask", {"sources": 21}, "sources", "21.*20"),
        ("/extract", {"json_schema": {"type": "integer"}}, "json_schema", "an object"),
        ("/extract", {"json_schema": WIDE}, "json_schema", "257 fields.*256"),
        (
            "/extract",
            {"json_schema": {"$ref": "#/$defs/a", "$defs": {"a": WIDE}}},
            "json_schema",
            "257",
        ),
        (
            "/extract",
            {
                "json_schema": {"properties": {"a": {"type": "string", "minLength": 300}}},
                "max_new_tokens": 3,
            },
            "max_new_tokens",
            "'a'.*not complete",
        ),
        ("/v1/search", {"k": 101}, "k", "101.*100"),
        ("/v1/search", {"query": "a" * 10_001}, "query", "10000"),
        ("/v1/search", {"documents": []}, "documents", "at least 1"),
        ("/v1/search", {"documents": ["doc-0"] * 1025}, "documents", "1024"),
        ("/v1/ask", {"sources": 21}, "sources", "21.*20"),
        ("/choose", {"options": ["Yes", ""]}, "options", "option 1 is empty"),
        ("/choose", {"questions": ["Why?"] * 513}, "questions", "1,026 rows"),
        ("/v1/score", {"texts": TOO_LONG}, "texts", '5000 .*4096.*with "window"$'),
        ("/v1/score", {"stride": 2}, "stride", "without window"),
        ("/v1/score", {"texts": TOO_LONG, "window": 4000, "stride": 1}, "stride", "20,000,000"),
        ("/v1/branch", {"text": [7] * 200, "candidates": 400}, "candidates", "80,000 .*65,536"),
        ("/v1/branch", {"text": []}, "text", "empty"),
        ("/v1/branch", {"candidates": {"99": [1]}}, "candidates", "99.*: the position is outside"),
        ("/v1/branch", {"candidates": {"first": [1]}}, "candidates", "a count"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field_is_named(server, path, change, param, message):
    document = server.read("Owls hunt.")
    url = path if path.startswith("/v1") else document + path
    error = server.refusal(url, **(GOOD[path] | change))
    assert (error["type"], error["param"]) == ("invalid_request_error", param), error
    assert error["message"].startswith(param)
    assert re.search(message, error["message"])
    server.post(url, **GOOD[path])


def test_an_option_at_the_value_that_asks_for_nothing_is_accepted(server):
    assert server.post("/v1/completions", prompt="a", best_of=1, suffix=None, logprobs=None)


def test_an_unknown_model_or_route_is_a_404(server):
    for path in ("/v1/completions", "/v1/chat/completions", "/v1/responses"):
        error = server.refusal(path, 404, model="gpt-4", **GOOD[path])
        assert (error["param"], error["code"]) == ("model", "model_not_found")
    assert "/openapi.json" in server.refusal("/v1/moderations", 404, input="a")["message"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"prompt": "a",}', r"not JSON.* character 1\d"),
        (b"", "JSON object"),
        (b'["a"]', "JSON object"),
        (b'{"prompt": "caf\xe9"}', "UTF-8"),
        (b"[" * 100_000, "nested"),
        (b'{"prompt": "a", "temperature": NaN}', "temperature.*finite"),
        (b'{"prompt": "a", "temperature": 1' + b"0" * 400 + b"}", "temperature"),
        (b'{"prompt": "a", "stop": "\\ud800"}', "stop"),
        (b'{"prompt": "\\ud800"}', "prompt.*surrogate"),
        (b'{"prompt": "a", "\\ud800": 1}', "."),
    ],
    ids=range(10),
)
def test_a_malformed_body_is_a_400(server, content, message):
    response = server.http.post("/v1/completions", content=content, headers=JSON)
    assert response.status_code == 400
    assert re.search(message, response.json()["error"]["message"])


def test_a_form_is_told_which_header_it_lacks(server):
    response = server.http.post("/v1/completions", data={"prompt": "a"})
    assert response.status_code == 415
    assert "application/json" in response.json()["error"]["message"]


def test_a_body_is_refused_as_soon_as_it_is_too_large_or_too_slow(llama_folder):
    with serving(llama_folder, limits=Limits(body_bytes=1000, stall_seconds=0.5)) as server:
        head = b"POST /v1/score HTTP/1.1\r\nHost: localhost\r\n"
        for rest, status, message in [
            (b"Content-Length: 5000\r\n\r\n", b"413", b"5,000 bytes, but may have 1,000"),
            (b"Transfer-Encoding: chunked\r\n\r\n3e9\r\n" + b" " * 1001, b"413", b"at least 1,001"),
            (b"Content-Length: 50\r\n\r\n{", b"408", b"0.5 seconds"),
        ]:
            with server.connect() as connection:
                connection.sendall(head + rest)
                assert receive_until(connection, message).startswith(b"HTTP/1.1 " + status)
        server.wait_until_idle()


def test_a_schema_cannot_make_the_server_fetch_a_file_or_url(server, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "boolean"}')
    with socket.create_server(("127.0.0.1", 0)) as own:
        url = f"http://127.0.0.1:{own.getsockname()[1]}/schema.json"
        for place in (url, (tmp_path / "schema.json").as_uri()):
            wanted = as_format({"$ref": place})
            error = server.refusal("/v1/completions", prompt="a", response_format=wanted)
            assert error["param"] == "response_format"
        assert select.select([own], [], [], 0)[0] == []


def test_a_request_that_can_never_fit_is_a_413(llama_folder):
    with serving(llama_folder, memory="1MB") as server:
        assert server.refusal("/v1/completions", 413, prompt=[7] * 4000)["code"] == "out_of_memory"
        assert server.post("/v1/completions", prompt="The sea is")["choices"]


def test_an_error_in_mid_stream_reaches_the_client(llama_folder):
    with serving(llama_folder, memory="1MB") as server:
        chunks = server.openai.chat.completions.create(
            model=MODEL, messages=CHAT, stream=True, extra_body={"ignore_eos": True}
        )
        assert next(chunks).choices[0].delta.role == "assistant"
        with pytest.raises(openai.APIError) as failed:
            list(chunks)
        assert failed.value.code == "out_of_memory"


@pytest.mark.parametrize("depth", [129, 800, 100_000])
def test_deeply_nested_data_is_refused(server, depth):
    nested = '{"items":' * depth + "{}" + "}" * depth
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": nested}}
    chat = {"messages": [*CHAT, {"role": "assistant", "tool_calls": [call]}], "max_tokens": 1}
    ask = f'{{"questions": "Why?", "max_new_tokens": 1, "json_schema": {nested}}}'
    for path, content in [
        ("/v1/chat/completions", json.dumps(chat)),
        (server.read("Owls hunt.") + "/ask", ask),
    ]:
        response = server.http.post(path, content=content, headers=JSON)
        assert response.status_code == 400
        assert re.search("nested|a JSON object", response.json()["error"]["message"])


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_schemathesis_finds_no_server_error(tmp_path, monkeypatch, mode):
    monkeypatch.chdir(tmp_path)  # Hypothesis writes its caches there.
    # A short context keeps every request short, whatever it asks for.
    with serving(tiny_models.write_llama(tmp_path / "m", max_position_embeddings=96)) as server:
        schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
        operations = [result.ok() for result in schema.get_all_operations()]
        assert len(operations) >= 23
        statuses = set()
        for operation in operations:
            known = {}
            if operation.path.endswith(("}/ask", "/choose", "/extract")):
                known["path_parameters"] = {"document_id": server.read("Owls.").rpartition("/")[2]}
            if mode == schemathesis.GenerationMode.NEGATIVE and operation.method != "post":
                continue

            @seed(1)
            @settings(
                max_examples=25,
                database=None,
                deadline=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @for_all(operation.as_strategy(generation_mode=mode, **known))
            def send(case):
                statuses.add(case.call_and_validate(checks=[not_a_server_error]).status_code)

            send()
        assert (200 if mode == schemathesis.GenerationMode.POSITIVE else 400) in statuses
