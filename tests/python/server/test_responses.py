"""/v1/responses gives the turn that the library's `chat` gives."""

import json

import openai
import pytest
from serving import CHAT, FUNCTION, MODEL, RESPONSE_TOOLS, serving

SAMPLED = {"temperature": 0.9, "top_p": 0.8, "seed": 7, "ignore_eos": True}


def message(role, content):
    return {"role": role, "content": content}


def parts(kind, *texts):
    return [{"type": kind, "text": text} for text in texts]


@pytest.mark.parametrize(
    ("body", "messages"),
    [
        ({"input": "Name a fruit."}, CHAT),
        ({"input": [message("user", parts("input_text", "Name a ", "fruit."))]}, CHAT),
        (
            {"instructions": "Be brief.", "input": [message("developer", "Be kind."), *CHAT]},
            [message("system", "Be brief.\n\nBe kind."), *CHAT],
        ),
        (
            {"input": [*CHAT, message("assistant", parts("output_text", "Fig.")), *CHAT]},
            [*CHAT, message("assistant", "Fig."), *CHAT],
        ),
        (
            {"input": [*CHAT, message("assistant", "Fig."), message("assistant", "Plum."), *CHAT]},
            [*CHAT, message("assistant", "Fig."), message("assistant", "Plum."), *CHAT],
        ),
    ],
)
def test_each_form_of_input_is_the_chat_that_it_spells(server, llama, body, messages):
    expected = llama.chat(messages, max_new_tokens=12, **SAMPLED)
    body = body | SAMPLED | {"max_output_tokens": 12}
    events = server.response_events(**body)
    assert "".join(getattr(event, "delta", "") for event in events) == expected.text
    for reply in (server.respond(**body), events[-1].response):
        assert (reply.output_text, reply.status) == (expected.text, "incomplete")
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (expected.prompt_tokens, 12)


def test_it_repeats_its_settings_and_is_never_stored(server):
    settings = {
        "instructions": "Be brief.",
        "max_output_tokens": 1,
        "metadata": {"run": "7"},
        "parallel_tool_calls": False,
        "reasoning": {"effort": "low"},
        "temperature": 0.5,
        "tool_choice": {"type": "function", "name": "pick"},
        "tools": [RESPONSE_TOOLS[0] | {"strict": True}],
        "top_p": 0.5,
    }
    idle = {"store": True, "include": ["reasoning.encrypted_content"], "truncation": "disabled"}
    reply = server.post("/v1/responses", input="Hi", **settings, **idle)
    assert reply | settings | {"store": False, "model": MODEL} == reply


def test_an_empty_reply_is_an_empty_message(server, llama):
    at_once = {str(llama.info().end_token_ids[0]): 100}
    with server.openai.responses.stream(
        model=MODEL, input="Hi", extra_body={"logit_bias": at_once}
    ) as events:
        (item,) = events.get_final_response().output
    assert (item.status, item.content[0].text) == ("completed", "")


def test_a_format_binds_the_text(server):
    wanted = {"type": "json_schema", "name": "a", "schema": FUNCTION["parameters"], "strict": True}
    reply = server.respond(input=CHAT, text={"format": wanted}, seed=1)
    assert json.loads(reply.output_text)["fruit"] in ("fig", "plum", "梨")
    assert reply.text.format.schema_ == wanted["schema"]
    any_object = {"format": {"type": "json_object"}}
    reply = server.respond(input=CHAT, text=any_object, seed=1, max_output_tokens=8)
    assert reply.output_text.startswith("{")


def test_an_error_in_mid_stream_is_an_event_that_the_client_raises(llama_folder):
    with serving(llama_folder, memory="1MB") as server:
        first, *_, last = server.response_events(input=CHAT, ignore_eos=True)
        assert (first.type, last.type, last.code) == ("response.created", "error", "out_of_memory")
        endless = {"stream": True, "extra_body": {"ignore_eos": True}}
        with pytest.raises(openai.APIError) as failed:
            list(server.openai.responses.create(model=MODEL, input=CHAT, **endless))
        assert (failed.value.code, failed.value.param) == ("out_of_memory", "input")


@pytest.mark.parametrize(
    "field",
    [
        '"metadata": {"a": "\\ud800"}',
        '"tools": [{"type": "function", "name": "f", "parameters": '
        + '{"items":' * 400
        + "{}"
        + "}" * 401
        + "]",
    ],
    ids=["surrogate", "nested"],
)
def test_what_could_not_be_repeated_is_refused(server, field):
    headers = {"Content-Type": "application/json"}
    reply = server.http.post(
        "/v1/responses", content=f'{{"input": "Hi", {field}}}', headers=headers
    )
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, field.split('"')[1])
