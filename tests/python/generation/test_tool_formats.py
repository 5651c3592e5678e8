"""In each family's format, a call reads back as itself, and none is invalid."""

import jsonschema
import pytest
import tiny_chats
from tiny_chats import ASK, END, TEMPLATES, tool

import kvfork
from kvfork._generation.replies import Replies
from kvfork._generation.reply_reader import marked
from kvfork._prefix.prompts import Prompt
from kvfork._text.reply_formats import CALL_FORMATS
from kvfork._text.tools import as_tools

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PLACE = {"type": "object", "properties": {"floor": INTEGER, "street": STRING}}
TOOLS = [
    tool(
        "pay",
        ["note"],
        amount={"type": "number", "minimum": 0},
        late={"type": "boolean"},
        months={"type": "array", "items": STRING},
        note=STRING,
        payer={"anyOf": [STRING, {"type": "null"}]},
        place={"$ref": "#/$defs/Place"},
        serial=STRING,
        unit={"enum": ["crown", "mark"]},
    ),
    tool("pay-all"),
]
TOOLS[0]["function"]["parameters"]["$defs"] = {"Place": PLACE}
ARGUMENTS = {
    "amount": 40.5,
    "late": True,
    "months": ["May", "June"],
    "note": 'It\'s "東京" 🙂,\n} ] ) a=1 \\ None ',
    "payer": None,
    "place": {"floor": 2, "street": "Mill Lane"},
    "serial": "12",
    "unit": "mark",
}
ONE_CALL_A_TURN = ("gpt-oss", "Llama 3", "none")

each_format = pytest.mark.parametrize("name", TEMPLATES)
each_tokenizer = pytest.mark.parametrize("as_tokens", [True, False], ids=["tokens", "text"])


def calls_for(name):
    return [("pay", ARGUMENTS), ("pay-all", {})][: 1 if name in ONE_CALL_A_TURN else 2]


def rendered(model, calls):
    """The assistant's turn that makes these calls."""
    made = [{"id": "c", "function": {"name": name, "arguments": given}} for name, given in calls]
    whole = model.render_chat([*ASK, {"role": "assistant", "tool_calls": made}], tools=TOOLS)
    return whole.removeprefix(model.render_chat(ASK, tools=TOOLS)).partition(END)[0]


def pairs(calls):
    return [(call.name, call.arguments) for call in calls]


def test_every_format_has_a_template_here():
    assert list(TEMPLATES) == [*CALL_FORMATS, "none"]


@each_format
@each_tokenizer
def test_rendered_calls_pass_the_grammar_and_read_back(tmp_path, name, as_tokens):
    with kvfork.load(tiny_chats.write(tmp_path, TEMPLATES[name], as_tokens=as_tokens)) as model:
        reply = rendered(model, calls_for(name))
    for choice in ("auto", "required"):
        options = {"as_tokens": as_tokens, "tools": TOOLS, "tool_choice": choice}
        result = tiny_chats.chat(tmp_path, TEMPLATES[name], reply, **options)
        assert (result.finish_reason, result.text) == ("tool_calls", "")
        assert pairs(result.tool_calls) == calls_for(name)


@each_format
@each_tokenizer
def test_a_reply_may_be_cut_anywhere(tmp_path, name, as_tokens):
    with kvfork.load(tiny_chats.write(tmp_path, TEMPLATES[name], as_tokens=as_tokens)) as model:
        calls = calls_for(name)
        reply = marked(model._engine.tokenizer, rendered(model, calls))
        replies, prompt = Replies(model._engine, {}, as_tools(TOOLS)), Prompt([0])
        shape = replies.shape(0, prompt, None)
        for cut in range(len(reply)):
            whole, unfinished = (replies.reader(shape, prompt, 0) for _ in range(2))
            assert whole.add(reply[:cut]) + whole.add(reply[cut:]) + whole.finish() == ""
            assert pairs(whole.calls) == calls
            unfinished.add(reply[:cut])
            unfinished.finish()
            assert unfinished.calls == whole.calls[: len(unfinished.calls)]


STRICT = [
    tool(
        "book",
        ["day", "kind", "odd key"],
        code={"type": "string", "pattern": "^[A-C]{2}$"},
        day={"type": "string", "format": "date"},
        either={"anyOf": [{"type": "string", "maxLength": 2}, {"type": "boolean"}]},
        kind={"type": ["string", "null"], "enum": ["12", "it's", None]},
        rooms={"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 9}},
        view={"type": "object", "properties": {"sea": {"const": "yes"}}, "required": ["sea"]},
        **{"odd key": {"type": "integer", "minimum": 3, "maximum": 5}},
    ),
    tool("book_all", ["late"], late={"type": "boolean"}),
]


@each_format
@each_tokenizer
def test_whatever_a_random_model_calls_is_valid(tmp_path, name, as_tokens):
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in STRICT}
    options = {"temperature": 2, "seed": 1, "n": 12, "max_new_tokens": 250}
    with kvfork.load(tiny_chats.write(tmp_path, TEMPLATES[name], as_tokens=as_tokens)) as model:
        results = model.chat(ASK, tools=STRICT, tool_choice="required", **options)
    assert {result.finish_reason for result in results} <= {"tool_calls", "length"}
    calls = [call for result in results for call in result.tool_calls]
    assert calls
    assert len({call.id for call in calls}) == len(calls)
    for call in calls:
        jsonschema.validate(
            call.arguments, schemas[call.name], format_checker=jsonschema.FormatChecker()
        )
        assert call.arguments.keys() <= schemas[call.name]["properties"].keys()


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("Llama 3", '<|python_tag|>{"name": "pay", "parameters": {"note": "a"}}'),
        ("Llama 3", '{"type": "function", "name": "pay", "parameters": {"note": "a"}}'),
        ("Mistral", '[TOOL_CALLS] [{"name": "pay", "arguments": {"note": "a"}}]'),
        ("LFM2", '<|tool_call_start|>[pay(note="a")]<|tool_call_end|>'),
        ("Hermes", '<tool_call>\n{"name": "pay", "arguments": {"note": "a"}}\n</tool_call>\n'),
        (
            "gpt-oss",
            '<|channel|>commentary to=functions.pay <|constrain|>json<|message|>{"note": "a"}',
        ),
    ],
)
def test_a_model_may_write_a_call_otherwise_than_its_template(tmp_path, name, reply):
    result = tiny_chats.chat(tmp_path, TEMPLATES[name], reply, tools=TOOLS)
    assert result.finish_reason == "tool_calls"
    assert pairs(result.tool_calls) == [("pay", {"note": "a"})]
