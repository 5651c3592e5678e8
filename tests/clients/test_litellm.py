import json

import litellm
import pytest
from weather import (
    ASKED,
    CAPITAL,
    DEGREES,
    KEY,
    MODEL,
    TEXTS,
    TOO_LONG,
    TOOLS,
    check_likeness,
    get_weather,
)

litellm.disable_hf_tokenizer_download = True
# They are about litellm's own types.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydantic.*")


@pytest.fixture
def server(url):
    return {"model": f"openai/{MODEL}", "api_base": url, "api_key": KEY}


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop(server, stream):
    def reply(messages):
        settings = {"tools": TOOLS, "temperature": 0, "max_tokens": 64, "stream": stream}
        found = litellm.completion(messages=messages, **server, **settings)
        return (litellm.stream_chunk_builder(list(found)) if stream else found).choices[0].message

    first = reply(ASKED)
    (call,) = first.tool_calls
    result = get_weather(**json.loads(call.function.arguments))
    answered = [first, {"role": "tool", "tool_call_id": call.id, "content": result}]
    assert DEGREES in reply(ASKED + answered).content


def test_a_streamed_response(server):
    settings = {"temperature": 0, "max_output_tokens": 32, "stream": True}
    *_, last = litellm.responses(input=CAPITAL, **server, **settings)
    assert "Paris" in last.response.output_text


@pytest.mark.parametrize(
    ("call", "request_"),
    [
        (litellm.completion, {"messages": [{"role": "user", "content": TOO_LONG}]}),
        (litellm.text_completion, {"prompt": TOO_LONG}),
        (litellm.responses, {"input": TOO_LONG}),
        (litellm.embedding, {"input": TOO_LONG}),
    ],
    ids=["chat", "completions", "responses", "embeddings"],
)
def test_an_overflow_is_the_error_that_its_fallbacks_need(server, call, request_):
    with pytest.raises(litellm.ContextWindowExceededError):
        call(**server, **request_)


def test_embeddings(server):
    check_likeness(x["embedding"] for x in litellm.embedding(input=TEXTS, **server).data)
