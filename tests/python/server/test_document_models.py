"""A document's id as the `model` of a chat or a response."""

import json
import re

import pytest
from serving import CHAT, CHAT_TOOLS, MODEL, RESPONSE_TOOLS, two_owners
from support import BRIEF, DOC, QUESTION

SETTINGS = {"temperature": 0, "ignore_eos": True}
ANSWER = {"role": "assistant", "content": "The baker."}
RESULT = {"role": "tool", "content": "17", "tool_call_id": "c"}


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def id(server):
    return server.post("/v1/documents", text=DOC)["id"]


@pytest.mark.parametrize(
    ("messages", "question", "history"),
    [
        ([user(QUESTION)], QUESTION, None),
        ([user(QUESTION), ANSWER, user("Why?")], "Why?", [(QUESTION, "The baker.")]),
        ([{"role": "system", "content": "Be brief."}, user("Why?")], "Be brief.\n\nWhy?", None),
    ],
)
def test_both_routes_ask_it(server, llama, id, messages, question, history):
    document = llama.read(DOC)
    expected = document.ask(question, history=history, **BRIEF)
    chat = server.chat(model=id, messages=messages, max_tokens=8, logprobs=True, **SETTINGS)
    assert [x.logprob for x in chat.choices[0].logprobs.content] == expected.logprobs
    assert chat.usage.prompt_tokens_details.cached_tokens >= len(document.prefix)
    *_, last = server.response_events(model=id, input=messages, max_output_tokens=8, **SETTINGS)
    assert (last.response.output_text, last.response.model, chat.model) == (expected.text, id, id)


def test_one_that_is_longer_than_the_context_is_asked_by_its_passages(server):
    long = server.post("/v1/documents", text=DOC * 8)
    assert long["tokens"] == 0
    (expected,) = server.post(f"/v1/documents/{long['id']}/ask", questions=QUESTION, **BRIEF)[
        "data"
    ]
    reply = server.respond(model=long["id"], input=QUESTION, max_output_tokens=8, **SETTINGS)
    assert reply.output_text == expected["text"]


def test_only_its_owner_has_it(llama_folder):
    with two_owners(llama_folder) as (_, ann, bob):
        id = ann.post("/v1/documents", text="Owls hunt.", name="owls")["id"]
        assert [model.id for model in ann.openai.models.list()] == [MODEL, id]
        assert ann.openai.models.retrieve(id).name == "owls"
        assert [model.id for model in bob.openai.models.list()] == [MODEL]
        assert bob.http.get(f"/v1/models/{id}").status_code == 404
        for path, body in [
            ("/v1/chat/completions", {"messages": CHAT, "max_tokens": 1}),
            ("/v1/responses", {"input": CHAT, "max_output_tokens": 1}),
        ]:
            assert ann.post(path, model=id, **body)["model"] == id
            error = bob.refusal(path, 404, model=id, **body)
            assert (error["param"], error["code"]) == ("model", "document_not_found")


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"messages": CHAT, "tools": CHAT_TOOLS, "tool_choice": "required"}, "tool_choice"),
        ({"messages": CHAT, "reasoning_effort": "high"}, "reasoning_effort"),
        ({"messages": CHAT, "chat_template_kwargs": {"tone": "curt"}}, "chat_template_kwargs"),
        ({"messages": [*CHAT, ANSWER], "continue_final_message": True}, "continue_final_message"),
        ({"messages": [*CHAT, ANSWER]}, "messages"),
        ({"messages": [ANSWER, *CHAT]}, "messages"),
        ({"messages": [*CHAT, ANSWER, RESULT]}, "messages"),
        ({"input": CHAT, "tools": RESPONSE_TOOLS, "tool_choice": "required"}, "tool_choice"),
        ({"input": CHAT, "reasoning": {"effort": "low"}}, "reasoning.effort"),
        ({"input": CHAT, "text": {"verbosity": "high"}}, "text.verbosity"),
        ({"input": " "}, "input"),
    ],
)
def test_what_its_layout_cannot_follow_is_refused(server, id, body, param):
    path = "/v1/responses" if "input" in body else "/v1/chat/completions"
    error = server.refusal(path, model=id, **body)
    assert error["param"] == param
    assert error["message"].startswith(param)


def test_the_way_out_of_a_refused_effort_works(server, id):
    request = {"messages": CHAT, "max_tokens": 1, "reasoning_effort": "high"}
    message = server.refusal("/v1/chat/completions", model=id, **request)["message"]
    variables = json.loads(re.search("{.*}", message)[0])
    again = server.post("/v1/documents", text=DOC, chat_template_kwargs=variables)["id"]
    assert server.chat(model=again, **request).model == again


def test_what_its_layout_has_already_is_accepted(server, id):
    request = {"model": id, "messages": CHAT, "max_tokens": 8, **SETTINGS}
    same = {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}
    same |= {"tools": CHAT_TOOLS, "tool_choice": "none"}
    assert server.chat(**request, **same).choices == server.chat(**request).choices


@pytest.mark.parametrize("choice", [{}, {"tool_choice": "auto"}])
def test_tools_that_need_not_be_called_change_nothing(server, id, choice):
    request = {"model": id, **SETTINGS, **choice}
    plain = server.chat(messages=CHAT, max_tokens=8, **request).choices
    assert server.chat(messages=CHAT, max_tokens=8, tools=CHAT_TOOLS, **request).choices == plain
    reply = server.respond(input=CHAT, max_output_tokens=8, tools=RESPONSE_TOOLS, **request)
    assert reply.output_text == plain[0].message.content
