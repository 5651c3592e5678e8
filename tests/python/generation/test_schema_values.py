"""Dates and numbers under a schema: what may end with "stop" is what the schema means."""

import calendar
import json
import random
from decimal import Decimal

import llguidance
import pytest

import kvfork
from kvfork._generation.schema import enforceable

BYTES = llguidance.LLTokenizer("byte")
DATE = {"type": "string", "format": "date"}


def admits(schema):
    """A test of whole texts under the schema."""
    grammar = llguidance.LLMatcher.grammar_from_json_schema(enforceable(json.dumps(schema)))
    start = llguidance.LLMatcher(BYTES, grammar, log_level=0)
    assert not start.is_error(), start.get_error()

    def test(text):
        matcher = start.deep_copy()
        return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()

    return test


def written_out(number):
    return format(Decimal(repr(number)), "f").removesuffix(".0")


@pytest.mark.parametrize(("year", "last"), [(2023, 28), (2024, 29), (1900, 28), (2000, 29)])
def test_a_model_that_wants_the_29th_of_february_gets_it_only_in_a_leap_year(llama, year, last):
    nine = llama.tokenize("9", bos=False)[-1]
    schema = DATE | {"pattern": f"^{year}-02-2[89]$"}
    result = llama.generate("x=", json_schema=schema, logit_bias={nine: 100})
    assert (result.text, result.finish_reason) == (f'"{year}-02-{last}"', "stop")


@pytest.mark.parametrize(("name", "time"), [("date", ""), ("date-time", "T23:59:59.5+01:00")])
def test_the_days_are_those_of_the_calendar(name, time):
    admitted = admits({"type": "string", "format": name})
    for year in [*range(1, 10_000, 37), *range(100, 10_000, 100), *range(1890, 2110)]:
        assert admitted(f'"{year:04}-02-29{time}"') == calendar.isleap(year)
    for year in (1, 40, 999, 2023, 2024):
        for month in range(1, 13):
            days = [day for day in range(33) if admitted(f'"{year:04}-{month:02}-{day:02}{time}"')]
            assert days == list(range(1, calendar.monthrange(year, month)[1] + 1))
    assert not admitted(f'"0000-01-01{time}"')
    assert not admitted(f'"0000-02-29{time}"')


@pytest.mark.parametrize(("name", "day"), [("time", ""), ("date-time", "2024-05-06T")])
def test_a_minute_has_sixty_seconds(name, day):
    admitted = admits({"type": "string", "format": name})
    assert [s for s in range(62) if admitted(f'"{day}12:30:{s:02}Z"')] == list(range(60))


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"properties": {"enum": DATE}}, '{"enum":"%s"}'),
        ({"prefixItems": [{"anyOf": [DATE, {"type": "null"}]}]}, '["%s"]'),
        ({"items": {"$ref": "#/$defs/const"}, "$defs": {"const": DATE}}, '["%s"]'),
        ({"$ref": "#/components/day", "components": {"day": DATE}}, '"%s"'),
        ({"allOf": [{"type": "string"}], "format": "date", "pattern": "^2"}, '"%s"'),
        ({"additionalProperties": DATE}, '{"a":"%s"}'),
    ],
)
def test_a_date_is_real_wherever_it_stands(schema, text):
    admitted = admits(schema)
    assert admitted(text % "2024-02-29")
    assert not admitted(text % "2023-02-29")


def test_data_that_looks_like_a_schema_stays_as_it_is():
    assert admits({"const": {"format": "date"}})('{"format":"date"}')
    assert admits({"type": "integer", "default": 2**70, "examples": [{"maximum": 2**70}]})("1")


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 9007199254740993, "maximum": 9007199254740997},
        {"type": "integer", "maximum": -9007199254740993},
        {"type": "integer", "exclusiveMinimum": 2**53},
        {"type": "integer", "maximum": 10**18, "exclusiveMaximum": True},
        {"type": "integer", "minimum": 1e30, "maximum": 1e31},
        {"const": 9007199254740993.0},
        {"const": 2**60},
        {"const": 10**400},
        {"const": 5e-324},
        {"enum": ["a", {"id": [1234567890123456789]}]},
        {"properties": {"default": {"items": {"const": 2**53 + 1}}}},
        {"multipleOf": 0.8999999999999999},
        {"multipleOf": 4000000001},
        {"multipleOf": 7e-10},
        {"allOf": [{"multipleOf": 65537}, {"multipleOf": 65539}]},
        {"multipleOf": 65537, "$ref": "#/$defs/a", "$defs": {"a": {"multipleOf": 65539}}},
    ],
)
def test_a_number_that_would_be_rounded_is_refused_before_any_work(llama, schema):
    with pytest.raises(kvfork.InputError, match="without rounding|to combine exactly"):
        llama.generate("x=", json_schema=schema)
    assert llama.stats().computed_tokens == 0


@pytest.mark.parametrize("most", [2**53 - 1, 2**53, 10**18, 2**63 - 1])
def test_a_large_bound_that_stays_exact_is_enforced(most):
    admitted = admits({"type": "integer", "maximum": most})
    assert admitted(str(most))
    assert not admitted(str(most + 1))


def test_a_constant_is_written_as_given_or_refused():
    dice, refused = random.Random(0), 0
    for _ in range(600):
        digits = dice.randint(1, 18)
        whole = dice.randrange(-(10**digits), 10**digits)
        places = dice.choice([-3, 0, digits, dice.randint(1, 40)])
        number = float(f"{whole}e{-places}") if places else whole
        try:
            assert admits({"const": number})(written_out(number)), number
        except kvfork.InputError:
            assert digits > 15 or not 0 <= places <= 22, number
            refused += 1
    assert 0 < refused < 150


def test_steps_are_exact_alone_and_joined():
    cents, days = {"multipleOf": 0.01}, {"multipleOf": 86400}
    apart = admits({"prefixItems": [{"anyOf": [cents, {"type": "null"}]}, days]})
    assert apart("[1.25,172800]")
    assert not apart("[1.255,172800]")
    joined = admits({"allOf": [{"multipleOf": 6}, {"multipleOf": 2.5}]})
    assert [number for number in range(1, 70) if joined(str(number))] == [30, 60]


@pytest.mark.parametrize(
    ("schema", "edge", "inside"),
    [
        ({"exclusiveMinimum": 0, "maximum": 0.5}, "0", "0.0000001"),
        ({"minimum": 7, "exclusiveMinimum": True, "maximum": 7.5}, "7", "7.01"),
        ({"minimum": -0.5, "exclusiveMaximum": 0}, "-0", "-0.001"),
        ({"allOf": [{"minimum": -2.5}, {"exclusiveMaximum": -2}]}, "-2", "-2.25"),
        ({"type": "integer", "exclusiveMinimum": 0}, "0", "1"),
    ],
)
def test_an_exclusive_bound_is_never_reached(schema, edge, inside):
    admitted = admits(schema)
    assert admitted(inside)
    assert not admitted(edge)
    assert not admitted(f"{edge}.0")


def test_keywords_that_rule_nothing_out_are_accepted():
    numbers = {"type": "array", "items": {"type": "integer"}, "uniqueItems": False}
    admitted = admits({"propertyNames": {"type": "string"}, "additionalProperties": numbers})
    assert admitted('{"a":[1,1]}')
    assert not admitted('{"a":["b"]}')
