"""From a draft to a value. tests/oracle has a real model; here the drafts are mostly given."""

import json
import math
from datetime import date
from enum import Enum

import jsonschema
import pydantic
import pytest
from support import QUESTION, computed

import kvfork
from kvfork._document import evidence, typed
from kvfork._text.values import dates_in, numbers_in

LEASE = "Ada rents the mill. The fee is 1,450 crowns. The lease ends on 31 May 2028."
LARGE = {"type": "number", "minimum": 100}  # A draft's small numbers cannot stand in.
DATE = {"type": "string", "format": "date"}


def one_field(schema):
    return {"type": "object", "properties": {'a"b': schema}, "required": ['a"b']}


@pytest.fixture
def drafting(monkeypatch):
    """Sets what the model says in its own words, and how sure it is."""

    def say(text, logprob=0.0):
        def draft(questions, prompts, values, progress):
            yield from ()
            return dict.fromkeys(prompts, kvfork.Generation(text, [1], [logprob], [], "stop", 0, 0))

        monkeypatch.setattr(typed, "_draft", draft)
        monkeypatch.setattr(evidence, "_MOST_GAIN", 0)  # A random model's is noise.

    return say


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("£1,450.00 a month.", ["1450"]),
        ("17,786,419 in 2015, or 0.125", ["17786419", "2015", "0.125"]),
        (
            "1.16 Million, £3bn, $2.5m, 5m or 4 hundred",
            ["1160000", "3000000000", "2500000", "5", "400"],
        ),
        ("It is .5%, minus 150, or Rs 1,50,000.", ["0.5", "-150", "150", "150000"]),
        ("1.234,50 € or 1 450 €", ["1234.5", "1450", "1", "450"]),
        ("1.450", ["1.45", "1450"]),
        ("It fell to −$5, in 1914-18", ["-5", "5", "1914", "18"]),
        ("12345678901234567890123456789012345", ["12345678901234567890123456789012345"]),
    ],
)
def test_numbers_are_read_as_people_write_them(text, expected):
    assert [value for _, value in numbers_in(text)] == expected


@pytest.mark.parametrize(
    "text", ["31 May 2028", "the 31st of May, 2028", "May 31, 2028", "2028-05-31", "31.5.2028"]
)
def test_dates_are_read_as_people_write_them(text):
    assert [json.loads(value) for _, value in dates_in(text)] == ["2028-05-31"]


@pytest.mark.parametrize("wrap", [lambda schema: schema, one_field], ids=["bare", "in an object"])
@pytest.mark.parametrize(
    ("schema", "draft", "expected"),
    [
        (LARGE, "The fee is £1,450.50, for 2 rooms.", [1450.5]),
        (LARGE | {"type": "integer"}, "Either 1.16 million or 150.5.", [1_160_000]),
        ({"type": "integer", "maximum": -1}, "It is -5 degrees.", [-5]),
        (DATE, "It ends on 31 May 2028, not 31 June 2028.", ["2028-05-31"]),
        (DATE, "It ends on 3/4/2028.", ["2028-03-04", "2028-04-03"]),
        ({"type": ["string", "null"]}, "The deposit is not mentioned in the text.", [None]),
        (LARGE | {"type": ["integer", "null"]}, "The deposit is 900 crowns.", [None]),
        (LARGE | {"type": ["integer", "null"]}, "The fee is 1450 crowns.", [1450]),
        ({"enum": [False, None]}, "No, it does not renew.", [False]),
    ],
)
def test_the_value_is_the_drafts(model, drafting, wrap, schema, draft, expected):
    drafting(draft)
    samples = model.read(LEASE).ask(QUESTION, json_schema=wrap(schema), n=8, temperature=2, seed=0)
    for sample in samples:
        value = json.loads(sample.text)
        assert (value['a"b'] if wrap is one_field else value) in expected


def test_a_large_number_in_words_is_not_taken_for_the_drafts_other_one(llama, drafting):
    drafting("It is two hundred pounds, from 2019.")
    schema = {"enum": [200, 2019]}
    samples = llama.read(LEASE).ask(QUESTION, json_schema=schema, n=40, temperature=99, seed=0)
    assert {sample.text for sample in samples} == {"200", "2019"}


def test_every_listed_string_can_be_named_and_open_ones_too(llama):
    options, document = ["Inc.", "inc", "$5", "5", "net_30"], llama.read(LEASE)

    def values(schema):
        samples = document.ask(QUESTION, json_schema=schema, n=200, temperature=99, seed=0)
        return {json.loads(sample.text) for sample in samples}

    assert values({"enum": options}) == set(options)
    assert values({"anyOf": [{"const": "a"}, {"type": "string", "maxLength": 1}]}) - {"a"}


def test_a_pick_is_not_cut(llama):
    answer = llama.read(LEASE).ask(QUESTION, json_schema={"type": "boolean"}, max_new_tokens=1)
    assert (answer.text in ("true", "false"), answer.finish_reason) == (True, "stop")


def test_an_unsure_draft_gives_null_and_no_source(llama, drafting):
    schema, document = {"enum": ["Ada", None]}, llama.read(LEASE)
    for logprob, text, sources in ((math.log(0.9), '"Ada"', 1), (math.log(0.5), "null", 0)):
        drafting("Ada does.", logprob)
        answer = document.ask("Who rents it?", json_schema=schema, sources=1)
        assert (answer.text, len(answer.sources)) == (text, sources)


SCHEMAS = [
    {"type": "boolean"},
    {"type": ["integer", "null"], "minimum": -5, "maximum": 500},
    {"type": "string", "maxLength": 5},
    {"enum": ["a b", "é", 4, None]},
    {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
    {"enum": ["Inc.", "Inc", "$5", "the end", "a|b\n", 'é"']},
    DATE,
]
SCHEMAS += list(map(one_field, SCHEMAS))
SCHEMAS += [one_field({"anyOf": [{"$ref": "#"}, {"const": 1}]}) | {"additionalProperties": False}]


def test_answers_are_valid_and_the_same_alone_streamed_and_in_a_batch(model):
    document = model.read(LEASE)
    together = document.ask([QUESTION] * len(SCHEMAS), json_schema=SCHEMAS)
    assert sum(answer.finish_reason == "stop" for answer in together) >= len(SCHEMAS) - 2
    for schema, answer in zip(SCHEMAS, together, strict=True):
        if answer.finish_reason == "stop":
            jsonschema.validate(json.loads(answer.text), schema)
        deltas = list(document.ask(QUESTION, json_schema=schema, stream=True))
        assert ("".join(delta.text for delta in deltas), deltas[-1].result) == (answer.text, answer)


def test_a_question_that_leaves_no_room_for_a_draft_is_answered_at_once(llama_folder):
    with kvfork.load(llama_folder, context_length=128) as model:
        document = model.read(LEASE)
        answer = document.ask(QUESTION, json_schema={"type": "boolean"})
        assert answer.text in ("true", "false")
        assert answer.prompt_tokens == len(document.tokenize(QUESTION))


def test_a_question_that_fills_the_context_ends_for_length(llama, llama_folder):
    length = len(llama.read(LEASE).tokenize(QUESTION * 3))
    with kvfork.load(llama_folder, context_length=length) as model:
        answer = model.read(LEASE).ask(QUESTION * 3, json_schema={"type": ["boolean", "null"]})
    assert (answer.text, answer.finish_reason) == ("", "length")


class Payer(Enum):
    ADA = "Ada"


class Terms(pydantic.BaseModel):
    monthly_fee: int | None = pydantic.Field(ge=100, le=2000)
    ends: date = pydantic.Field(description="When does the lease end?")
    payer: Payer


def test_extract_asks_each_field_as_a_fork_and_fills_the_class(model, drafting):
    drafting("Ada pays 1,450 until 31 May 2028.")
    document = model.read(LEASE)
    terms = document.extract(Terms)
    assert terms.values == {"monthly_fee": 1450, "ends": "2028-05-31", "payer": "Ada"}
    assert terms.parsed == Terms(monthly_fee=1450, ends=date(2028, 5, 31), payer=Payer.ADA)
    assert "1,450" in terms.sources["monthly_fee"].text
    assert document.extract(Terms.model_json_schema()).values == terms.values


def test_a_value_is_never_cut_and_the_others_are_kept(llama):
    fields = {"long": {"type": "string", "minLength": 300}, "short": {"type": "boolean"}}
    document, schema = llama.read(LEASE), {"properties": fields}
    with pytest.raises(kvfork.Error, match="field 'long': the value was not complete after 9"):
        document.extract(schema, max_new_tokens=9)
    assert list(document.extract(schema, max_new_tokens=9, errors="return").values) == ["short"]


def test_values_that_the_class_refuses_are_an_error(llama):
    class Never(pydantic.BaseModel):
        renews: bool

        @pydantic.field_validator("renews")
        @classmethod
        def refuse(cls, value):
            raise ValueError("neither will do")

    with pytest.raises(kvfork.Error, match="(?s)the class refuses.*neither will do"):
        llama.read(LEASE).extract(Never)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "integer"}, "an object with a schema for each field"),
        ("terms.json", "a dict"),
        ({"properties": {"a": {}}, "oneOf": [{"required": ["a"]}]}, "oneOf over its fields"),
        ({"properties": {"a": {"$ref": "#"}}}, "refers to '#'"),
        ({"properties": {"a": {}, "b": {"type": "date"}}}, "field 'b': json_schema is unusable"),
    ],
)
def test_a_bad_schema_costs_no_work(llama, schema, message):
    document = llama.read(LEASE)

    def extract():
        with pytest.raises(kvfork.InputError, match=message):
            document.extract(schema)

    assert computed(llama, extract)[1] == 0
