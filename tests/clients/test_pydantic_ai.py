import asyncio

import pytest
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from weather import CAPITAL, DEGREES, KEY, MODEL, QUESTION, Place, get_weather


@pytest.fixture(params=[OpenAIChatModel, OpenAIResponsesModel], ids=["chat", "responses"])
def model(url, request):
    provider = OpenAIProvider(base_url=url, api_key=KEY)
    return request.param(MODEL, provider=provider, settings={"temperature": 0, "max_tokens": 64})


def test_an_agent_uses_its_tool(model):
    assert DEGREES in asyncio.run(Agent(model, tools=[get_weather]).run(QUESTION)).output


def test_a_streaming_agent_uses_its_tool(model):
    async def run():
        async with Agent(model, tools=[get_weather]).run_stream(QUESTION) as result:
            return await result.get_output()

    assert DEGREES in asyncio.run(run())


@pytest.mark.parametrize("output", [Place, NativeOutput(Place)], ids=["forced call", "schema"])
def test_typed_output(model, output):
    assert asyncio.run(Agent(model, output_type=output).run(CAPITAL)).output == Place(city="Paris")
