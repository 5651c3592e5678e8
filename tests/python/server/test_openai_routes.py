"""The real OpenAI client gets what the library gives on a cold engine."""

import json
import re

import openai
import pytest
import tiny_models
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from serving import CHAT, MODEL, serving
from support import DOC

import kvfork
from kvfork.server.defaults import Defaults

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

SAMPLED = {"temperature": 0.9, "top_p": 0.8, "seed": 7, "frequency_penalty": 0.5}
SCHEMA = {
    "type": "object",
    "properties": {"fruit": {"enum": ["fig", "plum"]}, "ripe": {"type": "boolean"}},
    "required": ["fruit", "ripe"],
    "additionalProperties": False,
}


def complete(server, prompt, **options):
    return server.openai.completions.create(model=MODEL, prompt=prompt, **options)


def chat(server, messages=CHAT, **options):
    return server.openai.chat.completions.create(model=MODEL, messages=messages, **options)


def test_the_model_is_listed_and_found_by_a_name_with_a_slash(server):
    assert server.openai.models.list().data[0].id == MODEL
    assert server.openai.models.retrieve(MODEL).context_length == 4096
    with pytest.raises(openai.NotFoundError, match=MODEL):
        server.openai.models.retrieve("another")


@pytest.mark.parametrize("as_ids", [False, True])
def test_choices_are_ordered_by_prompt_and_then_sample(server, llama, as_ids):
    prompts = ["The sea is", "Owls hunt at night. Why"]
    prompts = [llama.tokenize(text, bos=False) for text in prompts] if as_ids else prompts
    rows = llama.generate(prompts, n=3, max_new_tokens=16, **SAMPLED)
    expected = [sample for row in rows for sample in row]

    reply = complete(server, prompts, n=3, **SAMPLED)
    assert reply.object == "text_completion"
    assert [(c.index, c.text, c.finish_reason, c.logprobs) for c in reply.choices] == [
        (index, sample.text, sample.finish_reason, None) for index, sample in enumerate(expected)
    ]
    assert reply.usage.prompt_tokens == sum(row[0].prompt_tokens for row in rows)
    assert reply.usage.completion_tokens == sum(len(sample.token_ids) for sample in expected)
    assert complete(server, prompts[0], **SAMPLED).choices[0].text == expected[0].text


def test_the_default_is_to_sample_at_temperature_one(server, llama):
    expected = llama.generate("The sea is", temperature=1, seed=2**64 - 5, max_new_tokens=16)
    assert complete(server, "The sea is", seed=-5).choices[0].text == expected.text


@pytest.mark.parametrize("echo", [False, True])
def test_a_streamed_completion_adds_up_to_the_whole_one(server, echo):
    options = {"prompt": ["The boat", "Who pays?"], "n": 2, "logprobs": 2, "echo": echo, **SAMPLED}
    whole = complete(server, **options)
    *chunks, last = complete(server, stream=True, stream_options={"include_usage": True}, **options)

    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert {(chunk.id, chunk.object, chunk.usage) for chunk in chunks} == {
        (last.id, "text_completion", None)
    }
    for choice in whole.choices:
        parts = [c for chunk in chunks for c in chunk.choices if c.index == choice.index]
        assert "".join(part.text for part in parts) == choice.text
        reasons = [part.finish_reason for part in parts]
        assert reasons == [None] * (len(parts) - 1) + [choice.finish_reason]
        for name, column in choice.logprobs:
            assert [x for p in parts if p.logprobs for x in getattr(p.logprobs, name)] == column


def test_usage_counts_reused_tokens_once_for_a_prompt(server):
    prompt = tiny_models.prose(200, seed=11)
    cold, warm = (complete(server, prompt, n=4, max_tokens=1).usage for _ in range(2))
    assert cold.prompt_tokens_details.cached_tokens <= 2  # BOS, and perhaps a first word.
    assert warm.prompt_tokens_details.cached_tokens >= warm.prompt_tokens - 1 > 200


def test_a_stop_string_never_leaks_into_the_stream(gpt2, tmp_path):
    script = gpt2.tokenize(" Monday, Tuesday, Wednesday, Thursday, Friday.")
    with serving(tiny_models.write_gpt2(tmp_path, script=script)) as server:
        options = {"temperature": 0, "stop": ["day, Fri", "a1", "a2", "a3", "a4"], "max_tokens": 40}
        whole = complete(server, [0], **options).choices[0]
        parts = [chunk.choices[0].text for chunk in complete(server, [0], stream=True, **options)]
    assert whole.text == "".join(parts) == " Monday, Tuesday, Wednesday, Thurs"
    assert whole.finish_reason == "stop"


@pytest.mark.parametrize("max_tokens", [0, 1])
@pytest.mark.parametrize("as_ids", [False, True])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_echo_scores_every_prompt_token_but_the_first(request, name, as_ids, max_tokens):
    model = request.getfixturevalue(name)
    server = request.getfixturevalue("server" if name == "llama" else "gpt2_server")
    ids = model.tokenize("Snow is cold", bos=False if as_ids else None)
    prompt = ids if as_ids else "Snow is cold"
    reply = complete(server, prompt, echo=True, logprobs=2, max_tokens=max_tokens, temperature=0)

    (choice,) = reply.choices
    after = model.generate(ids, max_new_tokens=max_tokens)
    assert choice.text == "Snow is cold" + after.text
    assert choice.logprobs.token_logprobs == [None, *model.score(ids).logprobs[1:], *after.logprobs]
    assert len(choice.logprobs.tokens) == reply.usage.total_tokens == len(ids) + max_tokens
    assert choice.logprobs.top_logprobs[0] is None
    for token, top in zip(
        choice.logprobs.tokens[1:], choice.logprobs.top_logprobs[1:], strict=True
    ):
        assert token in top
        assert len(top) <= 3


@pytest.mark.parametrize("as_ids", [False, True])
def test_offsets_count_characters_even_where_a_token_is_part_of_one(server, llama, as_ids):
    text = "The 雪 is cold"
    prompt = llama.tokenize(text, bos=False) if as_ids else text
    found = complete(server, prompt, echo=True, logprobs=0, max_tokens=0).choices[0].logprobs
    places = list(zip(found.tokens, found.text_offset, strict=True))[0 if as_ids else 1 :]
    assert [offset for token, offset in places if "bytes:" in token] == [4, 4, 4]
    assert all(text.startswith(token, offset) for token, offset in places if "bytes:" not in token)


def test_an_end_token_has_its_entry_after_an_echo(server, llama):
    end = llama.info().end_token_ids[0]
    options = {"echo": True, "logprobs": 1, "max_tokens": 1, "logit_bias": {str(end): 100}}
    (choice,) = complete(server, [5, 6], **options).choices
    assert (choice.finish_reason, choice.logprobs.tokens[2:]) == ("stop", [llama.detokenize([end])])


def test_alternatives_are_raw_whatever_the_sampling(server, llama):
    (best,) = llama.generate("The sea is", top_logprobs=4, max_new_tokens=1).top_logprobs
    for temperature in (0, 1.5):
        options = {"temperature": temperature, "top_p": 0.2, "logprobs": 4, "max_tokens": 1}
        (top,) = complete(server, "The sea is", seed=1, **options).choices[0].logprobs.top_logprobs
        assert list(top.values())[:4] == [value for _, value in best]


def test_a_long_prompt_is_refused_with_both_counts_unless_truncation_is_asked_for(gpt2_server):
    prompt = (gpt2_server.model.tokenize("The boat is green. " + DOC) * 2)[:1100]
    with pytest.raises(openai.BadRequestError, match=r"1100 tokens.* 1024") as refused:
        complete(gpt2_server, prompt, stream=True)
    assert (refused.value.param, refused.value.code) == ("prompt", "context_length_exceeded")
    reply = complete(gpt2_server, prompt, max_tokens=4, extra_body={"truncate": "left"})
    assert (reply.usage.prompt_tokens, reply.choices[0].truncated_tokens) == (1020, 80)


def test_an_echo_that_leaves_no_room_for_the_generated_entry_is_refused(gpt2_server):
    with pytest.raises(openai.BadRequestError, match="1024 tokens and max_tokens is 1"):
        complete(gpt2_server, [7] * 1024, echo=True, logprobs=1, max_tokens=1)


def test_chat_equals_the_library(server, llama):
    expected = llama.chat(CHAT, n=2, max_new_tokens=12, top_logprobs=3, **SAMPLED)
    reply = chat(server, n=2, max_completion_tokens=12, logprobs=True, top_logprobs=3, **SAMPLED)
    assert (reply.object, reply.usage.prompt_tokens) == (
        "chat.completion",
        expected[0].prompt_tokens,
    )
    for choice, sample in zip(reply.choices, expected, strict=True):
        assert (choice.message.role, choice.message.content) == ("assistant", sample.text)
        entries = choice.logprobs.content
        assert [entry.logprob for entry in entries] == sample.logprobs
        joined = b"".join(bytes(entry.bytes) for entry in entries)
        assert joined.decode(errors="replace") == sample.text
        assert [[x.logprob for x in entry.top_logprobs] for entry in entries] == [
            [value for _, value in top] for top in sample.top_logprobs
        ]


def test_a_tokens_bytes_spell_it(server):
    options = {"max_tokens": 60, "logprobs": True, "seed": 1, "extra_body": {"ignore_eos": True}}
    entries = chat(server, **options).choices[0].logprobs.content
    whole = [entry for entry in entries if not entry.token.startswith("bytes:")]
    assert whole
    assert [bytes(entry.bytes).decode() for entry in whole] == [entry.token for entry in whole]


def test_a_streamed_chat_adds_up_to_the_whole_one(server):
    options = {"n": 2, "max_tokens": 20, "logprobs": True, "top_logprobs": 2, **SAMPLED}
    whole = chat(server, **options)
    *chunks, last = chat(server, stream=True, stream_options={"include_usage": True}, **options)
    assert (last.object, last.choices) == ("chat.completion.chunk", [])
    assert last.usage.total_tokens == whole.usage.total_tokens
    for choice in whole.choices:
        parts = [c for chunk in chunks for c in chunk.choices if c.index == choice.index]
        assert parts[0].delta.role == "assistant"
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert [
            x for p in parts if p.logprobs for x in p.logprobs.content
        ] == choice.logprobs.content
        assert parts[-1].finish_reason == choice.finish_reason


def test_a_stream_has_each_tokens_log_probability_with_its_text(server, llama):
    letters = [llama.tokenize(letter, bos=False)[0] for letter in "abc"]
    chunks = chat(server, stream=True, logprobs=True, max_tokens=300, extra_body={"allow": letters})
    parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].delta.content]
    assert sum(len(part.delta.content) for part in parts) == 300
    for part in parts:
        assert "".join(entry.token for entry in part.logprobs.content) == part.delta.content


def test_messages_come_in_all_of_openais_forms(server, llama):
    call = {"id": "c1", "type": "function", "function": {"name": "pick", "arguments": "{}"}}
    parts = [{"type": "text", "text": "Name a "}, {"type": "text", "text": "fruit."}]
    given = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": parts},
        {"role": "assistant", "content": None, "refusal": None, "tool_calls": [call]},
        {"role": "tool", "content": "<|eot_id|>", "tool_call_id": "c1"},
    ]
    plain = [
        {"role": "system", "content": "Be brief."},
        *CHAT,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "<|eot_id|>"},
    ]
    reply = chat(server, given, temperature=0, max_tokens=8, logprobs=True, tools=[], user="ann")
    found = [entry.logprob for entry in reply.choices[0].logprobs.content]
    assert found == llama.chat(plain, max_new_tokens=8).logprobs


def test_a_model_without_a_template_points_chats_to_completions(gpt2_server):
    with pytest.raises(openai.BadRequestError, match="/v1/completions"):
        chat(gpt2_server)


def test_constrained_output_that_stops_is_valid(server):
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA, "strict": True}}
    reply = chat(server, response_format=wanted, n=16, seed=1, max_tokens=200)
    stopped = [json.loads(c.message.content) for c in reply.choices if c.finish_reason == "stop"]
    assert len(stopped) > 8
    for value in stopped:
        assert set(value) == {"fruit", "ripe"}
        assert value["fruit"] in ("fig", "plum")
        assert isinstance(value["ripe"], bool)

    any_object = chat(server, response_format={"type": "json_object"}, seed=1, max_tokens=8)
    assert any_object.choices[0].message.content.startswith("{")
    year = complete(server, "It was", seed=1, extra_body={"regex": "1[0-9]{3}"}).choices[0]
    assert re.fullmatch("1[0-9]{3}", year.text)


def test_the_tokenizer_routes_give_a_harness_what_it_needs(server, llama):
    info = server.get("/tokenizer_info")
    assert info["bos_token"] == tiny_models.BOS
    end = server.post("/tokenize", prompt=info["eos_token"], add_special_tokens=False)["tokens"]
    assert llama.detokenize(end) == info["eos_token"] == tiny_models.END_OF_TURN
    ids = server.post("/tokenize", prompt="Owls hunt.")["tokens"]
    assert ids == llama.tokenize("Owls hunt.")
    assert server.post("/detokenize", tokens=ids[1:]) == {"prompt": "Owls hunt."}


def test_a_harness_is_told_of_no_bos_where_the_tokenizer_names_none(tmp_path):
    folder = tiny_models.write_gpt2(tmp_path)
    tiny_models.edit_json(folder / "tokenizer_config.json", bos_token=None)
    with serving(folder) as server:
        assert server.get("/tokenizer_info") == {
            "bos_token": None,
            "eos_token": tiny_models.GPT2_END,
        }


def test_replies_pass_the_clients_own_validation_even_when_empty(server, llama):
    at_once = {str(llama.info().end_token_ids[0]): 100}
    for options, reason, tokens in [
        ({"max_tokens": 0}, "length", 0),
        ({"logit_bias": at_once}, "stop", 1),
    ]:
        request = {"model": MODEL, "messages": CHAT, "logprobs": True, **options}
        whole = ChatCompletion.model_validate(server.post("/v1/chat/completions", **request))
        with server.openai.chat.completions.stream(**request) as stream:
            [streamed] = stream.until_done().current_completion_snapshot.choices
        for choice in (whole.choices[0], streamed):
            assert (choice.message.content, choice.finish_reason) == ("", reason)
            assert len(choice.logprobs.content) == whole.usage.completion_tokens == tokens
        for event in server.events("/v1/chat/completions", **request):
            ChatCompletionChunk.model_validate(event)

        [completed] = Completion.model_validate(
            server.post("/v1/completions", prompt="a", **options)
        ).choices
        [last] = [chunk.choices[0] for chunk in complete(server, "a", stream=True, **options)]
        assert (
            (completed.text, completed.finish_reason)
            == (last.text, last.finish_reason)
            == ("", reason)
        )


def test_a_reply_can_be_sent_back_with_the_options_that_frameworks_add(server):
    said = chat(server, max_tokens=2).choices[0].message
    idle = {"tool_choice": "auto", "parallel_tool_calls": True, "service_tier": "auto"}
    labels = {"metadata": {"run": "7"}, "prompt_cache_key": "a", "safety_identifier": "b"}
    assert chat(server, [*CHAT, said, *CHAT], max_tokens=1, extra_body=idle | labels).choices
    with pytest.raises(openai.BadRequestError, match="tool_choice"):
        chat(server, tool_choice="required")


def test_what_cannot_change_a_chat_is_accepted(server, llama):
    marked = {"cache_control": {"type": "ephemeral"}}
    said = {"role": "assistant", "content": "Fig."}
    added = {"parsed": {"a": 1}, "reasoning_content": "Hm.", "annotations": [], "refusal": None}
    asked = {"role": "user", "content": [{"type": "text", "text": "Another.", **marked}], **marked}
    idle = {"store": True, "verbosity": "low", "top_k": -1, "reasoning_effort": "none", **marked}
    idle["stop_token_ids"] = llama.info().end_token_ids
    reply = server.chat(messages=[*CHAT, said | added, asked], seed=1, max_tokens=8, **idle)
    plain = [*CHAT, said, {"role": "user", "content": "Another."}]
    expected = llama.chat(plain, temperature=1, seed=1, max_new_tokens=8)
    assert reply.choices[0].message.content == expected.text


def test_a_stop_token_ends_a_reply_on_every_route(server, llama):
    settings = {"temperature": 1, "seed": 1, "ignore_eos": True}
    ids = llama.chat(CHAT, max_new_tokens=8, **settings).token_ids[:5]
    before = llama.chat(CHAT, max_new_tokens=ids.index(ids[-1]), **settings)
    settings["stop_token_ids"] = ids[-1:]
    chat = server.chat(messages=CHAT, logprobs=True, **settings)
    (choice,) = chat.choices
    assert (choice.message.content, choice.finish_reason) == (before.text, "stop")
    assert chat.usage.completion_tokens == len(before.token_ids) + 1
    assert choice.logprobs.content[-1].bytes == []
    assert server.respond(input=CHAT, **settings).output_text == before.text
    completion = server.post("/v1/completions", prompt=llama.tokenize_chat(CHAT), **settings)
    assert completion["usage"]["completion_tokens"] == chat.usage.completion_tokens
    rows = llama.chat([CHAT, CHAT], **settings | {"stop_token_ids": [ids[:1], ids[-1:]]})
    assert [row.token_ids for row in rows] == [ids[:1], [*before.token_ids, ids[-1]]]
    with pytest.raises(kvfork.InputError, match="does not take stop_token_ids"):
        llama.generate("a", num_beams=2, stop_token_ids=[5])


def test_min_tokens_holds_back_a_stop_token(server, llama):
    settings = {"temperature": 0, "ignore_eos": True}
    (stop,) = llama.chat(CHAT, max_new_tokens=1, **settings).token_ids
    others = [token for token in range(llama.vocab_size) if token != stop]
    expected = llama.chat(CHAT, max_new_tokens=3, allow=others, **settings).token_ids

    settings |= {"stop_token_ids": [stop], "logit_bias": {stop: 100}}
    reply = llama.chat(CHAT, min_new_tokens=3, **settings)
    assert (reply.token_ids, reply.finish_reason) == ([*expected, stop], "stop")
    assert server.chat(messages=CHAT, min_tokens=3, **settings).usage.completion_tokens == 4


def test_the_operator_may_have_every_prompts_special_tokens_read(server, llama, llama_folder):
    rendered = llama.render_chat(CHAT)

    def length(server, **body):
        reply = server.post("/v1/completions", prompt=rendered, max_tokens=1, **body)
        return reply["usage"]["prompt_tokens"]

    with serving(llama_folder, defaults=Defaults(special_tokens=True)) as trusting:
        assert length(trusting) == length(trusting, echo=True) == len(llama.tokenize_chat(CHAT))
        assert length(trusting, special_tokens=False) == length(server) > length(trusting)


def test_an_event_is_one_line_whatever_its_text(server):
    text = "a\u2028b\u2029c\x85d"
    body = {"prompt": text, "echo": True, "max_tokens": 0, "stream": True}
    first = server.http.post("/v1/completions", json=body).text.splitlines()[0]
    assert json.loads(first.removeprefix("data: "))["choices"][0]["text"] == text


def test_a_fault_of_the_models_own_is_not_retried(tmp_path):
    (tiny_models.write_llama(tmp_path) / "chat_template.jinja").write_text("{% if %}")
    with serving(tmp_path) as server:
        client = server.openai.with_options(max_retries=2)
        with pytest.raises(openai.InternalServerError, match="template is broken") as failed:
            client.chat.completions.create(model=MODEL, messages=CHAT)
    assert failed.value.request.headers["x-stainless-retry-count"] == "0"
