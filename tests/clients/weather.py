"""The task that every client is given: call a tool, and report what it said."""

from pydantic import BaseModel

MODEL, KEY = "granite", "secret"
QUESTION = "What is the weather in Paris?"
ASKED = [{"role": "user", "content": QUESTION}]
CAPITAL = "Which city is the capital of France?"
DEGREES = "17"
TOO_LONG = "word " * 3000
TEXTS = ["The cat sat on the mat.", "A kitten lay on the rug.", "Interest rates rose by 2% in May."]
FUNCTION = {
    "name": "get_weather",
    "description": "Gives the current weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}
TOOLS = [{"type": "function", "function": FUNCTION}]


class Place(BaseModel):
    city: str


def get_weather(city: str) -> str:
    """Gives the current weather in a city."""
    return f"It is {DEGREES} degrees and cloudy in {city}."


def check_likeness(vectors):
    """Of `TEXTS`, the two about cats are the closest."""
    cat, kitten, rates = vectors
    assert _dot(cat, kitten) > max(_dot(cat, rates), _dot(kitten, rates))


def _dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))
