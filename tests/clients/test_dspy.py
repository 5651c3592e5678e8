import dspy
import pytest
from weather import CAPITAL, KEY, MODEL, QUESTION, get_weather


class ChooseTool(dspy.Signature):
    """Call a tool to answer the question."""

    question: str = dspy.InputField()
    tools: list[dspy.Tool] = dspy.InputField()
    calls: dspy.ToolCalls = dspy.OutputField()


@pytest.fixture(params=["auto", "chat"], autouse=True)
def lm(url, request):
    """Left to itself, it uses /v1/responses."""
    server = {"model": f"openai/{MODEL}", "api_base": url, "api_key": KEY}
    settings = {"temperature": 0, "max_tokens": 128, "cache": False, "num_retries": 0}
    with dspy.context(lm=dspy.LM(model_type=request.param, **server, **settings)):
        yield


def test_a_prediction():
    assert "Paris" in dspy.Predict("question -> answer")(question=CAPITAL).answer


def test_native_tool_calls():
    with dspy.context(adapter=dspy.ChatAdapter(use_native_function_calling=True)):
        found = dspy.Predict(ChooseTool)(question=QUESTION, tools=[dspy.Tool(get_weather)])
    (call,) = found.calls.tool_calls
    assert (call.name, call.args) == ("get_weather", {"city": "Paris"})
