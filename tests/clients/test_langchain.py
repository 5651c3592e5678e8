import functools
import operator

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from weather import (
    ASKED,
    CAPITAL,
    DEGREES,
    KEY,
    MODEL,
    TEXTS,
    TOO_LONG,
    Place,
    check_likeness,
    get_weather,
)


@pytest.fixture(params=[False, True], ids=["chat", "responses"])
def model(url, request):
    settings = {"temperature": 0, "max_tokens": 64, "use_responses_api": request.param}
    return ChatOpenAI(model=MODEL, base_url=url, api_key=KEY, **settings)


@pytest.mark.parametrize("stream", [False, True])
def test_bound_tools(model, stream):
    weather = tool(get_weather)
    bound = model.bind_tools([weather])

    def reply(messages):
        if stream:
            return functools.reduce(operator.add, bound.stream(messages))
        return bound.invoke(messages)

    first = reply(ASKED)
    (call,) = first.tool_calls
    assert (call["name"], call["args"]) == ("get_weather", {"city": "Paris"})
    assert DEGREES in reply([*ASKED, first, weather.invoke(call)]).text


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output(model, method):
    assert model.with_structured_output(Place, method=method).invoke(CAPITAL) == Place(city="Paris")


def test_an_overflow_is_its_own_error(model):
    with pytest.raises(ContextOverflowError):
        model.invoke(TOO_LONG)


def test_embeddings(url):
    # By default it would send the ids of OpenAI's tokenizer.
    model = OpenAIEmbeddings(
        model=MODEL, base_url=url, api_key=KEY, check_embedding_ctx_length=False
    )
    check_likeness(model.embed_documents(TEXTS))
