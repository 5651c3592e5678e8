import json

import openai
import pytest
from weather import (
    ASKED,
    CAPITAL,
    DEGREES,
    FUNCTION,
    KEY,
    MODEL,
    TEXTS,
    TOOLS,
    Place,
    check_likeness,
    get_weather,
)

CHAT = {"model": MODEL, "temperature": 0, "max_completion_tokens": 64}
RESPONSE = {"model": MODEL, "temperature": 0, "max_output_tokens": 64}


@pytest.fixture(scope="module")
def client(url):
    with openai.OpenAI(base_url=url, api_key=KEY, _strict_response_validation=True) as client:
        yield client


def chat(client, stream, **request):
    if not stream:
        return client.chat.completions.create(**CHAT, **request)
    usage = {"include_usage": True}
    with client.chat.completions.stream(stream_options=usage, **CHAT, **request) as events:
        return events.get_final_completion()


def respond(client, stream, **request):
    if not stream:
        return client.responses.parse(**RESPONSE, **request)
    with client.responses.stream(**RESPONSE, **request) as events:
        return events.get_final_response()


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_calls_a_tool_and_reuses_the_first_turn(client, stream):
    first = chat(client, stream, messages=ASKED, tools=TOOLS)
    (choice,) = first.choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    result = get_weather(**json.loads(call.function.arguments))
    answered = [choice.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    second = chat(client, stream, messages=ASKED + answered, tools=TOOLS)
    assert DEGREES in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 1


def test_a_parsed_reply_can_be_sent_back(client):
    asked = [{"role": "user", "content": CAPITAL}]
    reply = client.chat.completions.parse(messages=asked, response_format=Place, **CHAT)
    message = reply.choices[0].message
    assert message.parsed == Place(city="Paris")
    more = [message.model_dump(), {"role": "user", "content": "And of Italy?"}]
    reply = client.chat.completions.parse(messages=asked + more, response_format=Place, **CHAT)
    assert reply.choices[0].message.parsed == Place(city="Rome")


def test_a_tool_may_be_a_pydantic_class(client):
    tools = [openai.pydantic_function_tool(Place, name="get_weather")]
    reply = client.chat.completions.parse(messages=ASKED, tools=tools, **CHAT)
    (call,) = reply.choices[0].message.tool_calls
    assert call.function.parsed_arguments == Place(city="Paris")


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_calls_a_tool(client, stream):
    tools = [{"type": "function", **FUNCTION}]
    (call,) = respond(client, stream, input=ASKED, tools=tools).output
    result = get_weather(**json.loads(call.arguments))
    answered = [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
    assert DEGREES in respond(client, stream, input=ASKED + answered, tools=tools).output_text


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_is_parsed(client, stream):
    reply = respond(client, stream, input=CAPITAL, text_format=Place)
    assert reply.output_parsed == Place(city="Paris")


def test_embeddings(url):
    # Not the strict client: it asks for base64, and its own type then expects floats.
    with openai.OpenAI(base_url=url, api_key=KEY) as client:
        check_likeness(x.embedding for x in client.embeddings.create(model=MODEL, input=TEXTS).data)


def test_a_document_is_a_model(client):
    text = "The flat is let to Mara Voss. The rent is 940 euros a month."
    id = client.post("/documents", body={"text": text}, cast_to=object)["id"]
    assert id in [model.id for model in client.models.list()]
    reply = client.responses.create(**RESPONSE | {"model": id}, input="How much is the rent?")
    assert "940" in reply.output_text
