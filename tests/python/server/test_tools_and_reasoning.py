"""Both chat routes, on a model that thinks, speaks and calls as its script says."""

import json
from itertools import groupby

import pytest
import tiny_models
from serving import CHAT, CHAT_TOOLS, MODEL, RESPONSE_TOOLS, serving

import kvfork

TEMPLATE = r"""{#- It writes <think> and <tool_call>. #}
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for message in messages %}
    {{- message.role + ": " + message.reasoning_content | default("") + message.content }}
    {%- for call in message.tool_calls | default([]) %}{{ call.function | tojson }}{% endfor %}
    {{- "<|endoftext|>" }}
{%- endfor %}assistant:"""
THOUGHT, TEXT = "The sea is cold.", "Owls hunt."
FRUITS = ['{"fruit": "fig"}', '{"fruit": "梨"}']
CALLS = "\n".join(
    f'<tool_call>\n{{"name": "pick", "arguments": {x}}}\n</tool_call>' for x in FRUITS
)
REPLY = f"<think>{THOUGHT}</think>\n\n{TEXT}\n{CALLS}"
ASK = {"messages": CHAT, "tools": CHAT_TOOLS, "temperature": 0}
INPUT = {"input": CHAT, "tools": RESPONSE_TOOLS, "temperature": 0}


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    def write(script):
        folder = tiny_models.write_gpt2(tmp_path_factory.mktemp("scripted"), script=script)
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        return folder

    with kvfork.load(write([]), threads=1) as model:
        prompt = model.tokenize_chat(CHAT, tools=CHAT_TOOLS)
        script = [*prompt[1:], *model.tokenize(REPLY), model.eos_token_id]
    with serving(write(script)) as server:
        yield server


def tokens_before(server, part):
    return len(server.model.tokenize(REPLY[: REPLY.index(part)]))


def test_a_chat_has_the_thought_the_text_and_the_calls_apart(scripted):
    (choice,) = scripted.chat(**ASK).choices
    message = choice.message
    assert (message.reasoning_content, message.content) == (THOUGHT, TEXT)
    assert [(x.function.name, x.function.arguments) for x in message.tool_calls] == [
        ("pick", fruit) for fruit in FRUITS
    ]
    assert len({call.id for call in message.tool_calls}) == 2
    assert choice.finish_reason == "tool_calls"


def test_each_choice_of_a_stream_adds_up_to_the_whole_one(scripted):
    whole = scripted.chat(n=2, **ASK)
    chunks = scripted.chat_chunks(n=2, **ASK)
    for choice in whole.choices:
        parts = [c for chunk in chunks for c in chunk.choices if c.index == choice.index]
        deltas = [part.delta for part in parts]
        assert "".join(getattr(x, "reasoning_content", "") for x in deltas) == THOUGHT
        assert "".join(x.content or "" for x in deltas) == TEXT
        assert [call.model_dump() for x in deltas for call in x.tool_calls or ()] == [
            call.model_dump() | {"index": i} for i, call in enumerate(choice.message.tool_calls)
        ]
        assert [part.finish_reason for part in parts if part.finish_reason] == ["tool_calls"]


def test_a_response_has_an_item_for_each(scripted):
    reply = scripted.respond(**INPUT)
    thought, message, *calls = reply.output
    assert (thought.content[0].text, message.content[0].text) == (THOUGHT, TEXT)
    assert [(call.name, call.arguments) for call in calls] == [("pick", x) for x in FRUITS]
    assert {reply.status, *(item.status for item in reply.output)} == {"completed"}
    assert reply.usage.output_tokens == len(scripted.model.tokenize(REPLY)) + 1
    assert reply.usage.output_tokens_details.reasoning_tokens == len(
        scripted.model.tokenize(THOUGHT)
    )


def test_a_responses_events_build_its_items(scripted):
    events = scripted.response_events(**INPUT)
    kinds = [event.type.removeprefix("response.") for event in events]

    def item(*inner):
        return ["output_item.added", *inner, "output_item.done"]

    def part(kind):
        return item("content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done")

    call = item("function_call_arguments.delta", "function_call_arguments.done")
    assert [kind for kind, _ in groupby(kinds)] == [
        *["created", "in_progress"],
        *part("reasoning_text"),
        *part("output_text"),
        *call * 2,
        "completed",
    ]
    assert (events[0].response.status, events[0].response.output) == ("in_progress", [])
    output = events[-1].response.output
    for index, (whole, text) in enumerate(zip(output, [THOUGHT, TEXT, *FRUITS], strict=True)):
        added, *inner, done = [x for x in events if getattr(x, "output_index", None) == index]
        assert (added.item.id, added.item.status, done.item) == (whole.id, "in_progress", whole)
        assert {event.item_id for event in inner} == {whole.id}
        assert "".join(getattr(event, "delta", "") for event in inner) == text


def test_a_call_that_is_cut_short_is_left_out(scripted):
    most = tokens_before(scripted, "梨")
    (choice,) = scripted.chat(max_tokens=most, **ASK).choices
    chunks = [chunk.choices[0] for chunk in scripted.chat_chunks(max_tokens=most, **ASK)]
    streamed = [call for chunk in chunks for call in chunk.delta.tool_calls or ()]
    for calls in (choice.message.tool_calls, streamed):
        assert [call.function.arguments for call in calls] == FRUITS[:1]
    assert (choice.message.content, choice.finish_reason) == (TEXT, "length")
    assert chunks[-1].finish_reason == "length"

    last = scripted.response_events(max_output_tokens=most, **INPUT)[-1]
    assert last.type == "response.incomplete"
    assert last.response.incomplete_details.reason == "max_output_tokens"
    assert [item.arguments for item in last.response.output[2:]] == FRUITS[:1]


def test_a_thought_that_is_cut_short_is_no_answer(scripted):
    most = tokens_before(scripted, " cold")
    message = scripted.chat(max_tokens=most, **ASK).choices[0].message
    assert (message.reasoning_content, message.content) == ("The sea is", "")
    (item,) = scripted.respond(max_output_tokens=most, **INPUT).output
    assert (item.type, item.status) == ("reasoning", "incomplete")


@pytest.mark.parametrize("stream", [False, True])
def test_what_the_client_sends_back_is_one_conversation_by_either_route(scripted, stream):
    client, settings = scripted.openai, {"model": MODEL}
    if stream:
        with client.chat.completions.stream(**ASK, **settings) as events:
            message = events.get_final_completion().choices[0].message
        with client.responses.stream(**INPUT, **settings) as events:
            output = events.get_final_response().output
    else:
        message = client.chat.completions.create(**ASK, **settings).choices[0].message
        output = client.responses.create(**INPUT, **settings).output
    ids = [call.id for call in message.tool_calls]
    results = [{"role": "tool", "tool_call_id": id, "content": "Ripe."} for id in ids]
    outputs = [{"type": "function_call_output", "call_id": id, "output": "Ripe."} for id in ids]

    said = scripted.model.chat(CHAT, tools=CHAT_TOOLS).message
    expected = len(scripted.model.tokenize_chat([*CHAT, said, *results], tools=CHAT_TOOLS))
    messages = [*CHAT, message.model_dump(), *results]
    assert (
        scripted.chat(**ASK | {"messages": messages}, max_tokens=1).usage.prompt_tokens == expected
    )
    items = [*CHAT, *(item.model_dump(by_alias=True) for item in output), *outputs]
    usage = scripted.respond(**INPUT | {"input": items}, max_output_tokens=1).usage
    assert usage.input_tokens == expected
    assert usage.input_tokens_details.cached_tokens >= expected - 1


@pytest.mark.parametrize("kind", ["required", "named", "allowed"])
def test_a_forced_call_is_the_librarys_by_either_route(server, llama, kind):
    other = {"name": "eat"}
    named = {"type": "function", "function": {"name": "pick"}}
    flat = {"type": "function", "name": "pick"}
    both = [*CHAT_TOOLS, {"type": "function", "function": other}]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
    in_chat, in_response, tools, choice = {
        "required": ("required", "required", both, "required"),
        "named": (named, flat, both, named),
        "allowed": (
            allowed,
            {"type": "allowed_tools", "mode": "required", "tools": [flat]},
            CHAT_TOOLS,
            "required",
        ),
    }[kind]
    settings = {"seed": 3, "temperature": 1, "parallel_tool_calls": False}
    expected = llama.chat(CHAT, tools=tools, tool_choice=choice, **settings)
    (call,) = expected.tool_calls

    message = (
        server.chat(messages=CHAT, tools=both, tool_choice=in_chat, **settings).choices[0].message
    )
    (made,) = message.tool_calls
    assert (message.content, made.id, made.function.name) == (None, call.id, call.name)
    assert json.loads(made.function.arguments) == call.arguments
    flat_tools = [*RESPONSE_TOOLS, {"type": "function", **other}]
    (item,) = server.respond(
        input=CHAT, tools=flat_tools, tool_choice=in_response, **settings
    ).output
    assert (item.call_id, item.name, item.arguments) == (
        call.id,
        call.name,
        made.function.arguments,
    )


def test_only_a_strict_tool_is_refused_for_a_rule_that_no_grammar_holds(server):
    function = {"name": "tag", "parameters": {"properties": {"tags": {"uniqueItems": True}}}}
    request = {"input": "Hi", "max_output_tokens": 1}
    assert server.respond(tools=[{"type": "function", **function}], **request).usage
    strict = [{"type": "function", "strict": True, **function}]
    assert "uniqueItems" in server.refusal("/v1/responses", tools=strict, **request)["message"]
