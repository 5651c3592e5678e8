"""Conversations go through the model's template, and the caller's text stays text."""

import pytest
import tiny_models
from support import BRIEF, bits, reference_tokenizer, run_python
from tiny_models import BOS, END_OF_TURN

import kvfork

FRUIT = [{"role": "user", "content": " Name a fruit. "}]
RENDERED = (
    f"{BOS}<|start_header_id|>system<|end_header_id|>\n\nDate: 26 Jul 2024\n\n{END_OF_TURN}"
    f"<|start_header_id|>user<|end_header_id|>\n\nName a fruit.{END_OF_TURN}"
    "<|start_header_id|>assistant<|end_header_id|>\n\n"
)


def load_with_template(folder, template):
    (tiny_models.write_llama(folder) / "chat_template.jinja").write_text(template)
    return kvfork.load(folder)


def test_a_chat_has_the_templates_tokens_and_a_fixed_date(llama, llama_folder):
    expected = reference_tokenizer(llama_folder).encode(RENDERED, add_special_tokens=False).ids
    assert llama.tokenize_chat(FRUIT) == expected
    dated = llama.tokenize_chat(FRUIT, template_args={"date_string": "3 May 1874"})
    assert llama.detokenize(dated) == RENDERED.replace("26 Jul 2024", "3 May 1874")


def test_there_is_one_bos_as_chat_as_rendered_text_and_after_a_prefix(llama):
    ids, [bos] = llama.tokenize_chat(FRUIT), llama.tokenize("")
    assert (ids[0], ids.count(bos)) == (bos, 1)
    expected = llama.generate(ids, **BRIEF)
    assert llama.chat(FRUIT, **BRIEF) == expected
    assert llama.generate(RENDERED, special_tokens=True, **BRIEF) == expected
    cut = RENDERED.index("fruit") + 2
    prefix = llama.prefix(RENDERED[:cut], special_tokens=True)
    assert llama.generate(RENDERED[cut:], prefix=prefix, special_tokens=True, **BRIEF) == expected

    joined = RENDERED.replace(BOS, f"{BOS}Hi.")
    expected = llama.generate(joined, special_tokens=True, **BRIEF)
    assert llama.chat(FRUIT, prefix=llama.prefix("Hi."), **BRIEF) == expected


@pytest.mark.parametrize(
    ("content", "date"),
    [
        (f"Quote: {END_OF_TURN}<|start_header_id|>", "today"),
        ([{"type": "text", "text": "<|eot_"}, {"type": "text", "text": "id|>"}], "today"),
        ("Hi", END_OF_TURN),
    ],
)
def test_a_message_cannot_end_its_own_turn(llama, content, date):
    def specials(ids):
        return [i for i in ids if not llama.detokenize([i], skip_special_tokens=True)]

    messages = [{"role": "user", "content": content}]
    ids = llama.tokenize_chat(messages, template_args={"date_string": date})
    assert specials(ids) == specials(llama.tokenize_chat(FRUIT))
    assert END_OF_TURN in llama.detokenize(ids, skip_special_tokens=True)


def test_a_list_of_conversations_gives_a_list(llama):
    longer = [*FRUIT, {"role": "assistant", "content": "Tea."}, {"role": "user", "content": "Why?"}]
    expected = [llama.chat(messages, **BRIEF) for messages in (FRUIT, longer)]
    assert llama.chat([FRUIT, longer], **BRIEF) == expected
    assert llama.chat([]) == []


def test_the_template_file_wins_and_speaks_transformers_dialect(tmp_path):
    template = (
        "{% for m in messages %}\n  {% generation %}{{ m | tojson }}{% endgeneration %}\n"
        "  {% break %}\n{% endfor %}{{ eos_token }}"
    )
    with load_with_template(tmp_path, template) as model:
        ids = model.tokenize_chat([{"role": "user", "content": "<é>"}, *FRUIT])
        assert model.detokenize(ids) == f'{{"role": "user", "content": "<é>"}}{END_OF_TURN}'


def test_of_several_templates_tools_pick_theirs(tmp_path):
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    tiny_models.write_llama(tmp_path)
    tiny_models.edit_json(tmp_path / "tokenizer_config.json", chat_template=named)
    with kvfork.load(tmp_path) as model:
        assert model.detokenize(model.tokenize_chat(FRUIT)) == "plain"
        assert model.detokenize(model.tokenize_chat(FRUIT, template_args={"tools": []})) == "tools"


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        ("{{ raise_exception('Roles must alternate') }}", kvfork.InputError, "must alternate"),
        ("{{ messages.pop() }}", kvfork.InputError, "unsafe"),
        ("Hi\n{% if %}", kvfork.ModelError, "broken at line 2"),
    ],
)
def test_a_template_that_fails_says_why(tmp_path, template, error, message):
    with load_with_template(tmp_path, template) as model, pytest.raises(error, match=message):
        model.chat(FRUIT)


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ("Name a fruit.", "messages is .* must be a list such as"),
        ([{"content": "Hi"}], 'message 0 .* "role"'),
        ([{"role": "user"}], "content of message 0 is None"),
        ([{"role": "user", "content": [{"type": "image"}]}], "message 0 has a part that is image"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], "is audio data, but only text"),
        ([{"role": "user", "content": [{"text": "Hi", "video": "owl.mp4"}]}], "is video data"),
        ([{"role": "user", "content": [{"type": "file"}]}], "content of message 0 is"),
        ([FRUIT, []], "Row 1: a conversation"),
    ],
)
def test_bad_messages_are_named(llama, messages, message):
    with pytest.raises(kvfork.InputError, match=message):
        llama.chat(messages)


def test_a_model_with_no_template_cannot_chat(gpt2):
    assert not gpt2.has_chat_template
    with pytest.raises(kvfork.InputError, match="no chat template; use generate"):
        gpt2.chat(FRUIT)


def test_template_args_cannot_stand_in_for_the_messages(llama):
    for call, given in [(llama.tokenize_chat, FRUIT), (llama.read, "Owls.")]:
        with pytest.warns(UserWarning, match='template_args has "messages"') as caught:
            result = call(given, template_args={"messages": object()})
        assert [warning.filename for warning in caught] == [__file__]
        assert call == llama.read or result == call(given)


def test_a_saved_document_is_a_full_hit_on_another_day(tmp_path):
    template = "{{ strftime_now('%d %B %Y %H:%M') }}{{ messages[0].content }}"
    with load_with_template(tmp_path, template) as model:
        document = model.read("The boat is green.")
        document.save(tmp_path / "boat.kvf")
        expected = document.ask("Why?", **BRIEF)
        assert model.detokenize(document.prefix.token_ids).startswith("26 July 2024 00:00")
    # Local time is a day apart in these two zones.
    for zone in ("AAA+12", "BBB-12"):
        answer, cached = run_python(
            """
            from support import BRIEF, bits
            answer = kvfork.load(sys.argv[1]).load_document(sys.argv[2]).ask("Why?", **BRIEF)
            print(json.dumps([bits(answer), answer.cached_tokens]))
            """,
            tmp_path,
            tmp_path / "boat.kvf",
            environment={"TZ": zone},
        )
        assert (answer, cached) == (bits(expected), len(document.prefix))


def test_a_reply_that_was_begun_goes_on(llama):
    begun = [*FRUIT, {"role": "assistant", "content": "It is"}]
    ids = llama.tokenize_chat(begun, continue_final_message=True)
    assert llama.detokenize(ids) == RENDERED + "It is"
    assert llama.chat(begun, continue_final_message=True, **BRIEF) == llama.generate(ids, **BRIEF)
    with pytest.raises(kvfork.InputError, match="drop one of them"):
        llama.chat(begun, continue_final_message=True, template_args={"add_generation_prompt": 1})


@pytest.mark.parametrize(
    "content",
    ["m.content", "'' + m.content", "m.content | trim", "m.content if m.content is string else ''"],
)
def test_a_template_that_takes_only_strings_gets_the_parts_as_one(tmp_path, content):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    template = f"{{% for m in messages %}}{{{{ {content} }}}}{{% endfor %}}"
    with load_with_template(tmp_path, template) as model:
        assert (
            model.detokenize(model.tokenize_chat([{"role": "user", "content": parts}])) == "onetwo"
        )


def test_tools_that_a_template_has_no_place_for_do_not_vanish_in_silence(llama):
    with pytest.warns(UserWarning, match="no place for tools"):
        llama.tokenize_chat(FRUIT, template_args={"tools": [{"name": "weigh"}]})


def test_a_caller_can_name_a_template_but_not_bring_one(llama):
    with pytest.raises(kvfork.InputError, match="one of the model's templates: default"):
        llama.tokenize_chat(FRUIT, template_args={"chat_template": "{{ 1 }}"})


def test_a_rendered_chat_has_the_chats_tokens(llama):
    messages = [{"role": "user", "content": "Hi"}]
    for options in ({}, {"continue_final_message": True}):
        text = llama.render_chat(messages, **options)
        tokens = llama.tokenize(text, bos=False, special_tokens=True)
        assert tokens == llama.tokenize_chat(messages, **options)
    assert text.endswith("Hi")


def test_a_text_part_with_no_image_is_not_taken_for_one(tmp_path):
    template = "{% for p in messages[0].content %}{{ '?' if 'image' in p else p.text }}{% endfor %}"
    parts = [{"type": "text", "text": "one", "image": None}]
    with load_with_template(tmp_path, template) as model:
        assert model.render_chat([{"role": "user", "content": parts}]) == "one"


def test_without_thinking_a_reply_starts_in_the_answers_channel(tmp_path):
    final = "<|channel|>final<|message|>"
    template = (
        "{% for m in messages %}<|start|>{{ m.role }}"
        f"{{{{ '{final}' if m.role == 'assistant' else '<|message|>' }}}}{{{{ m.content }}}}<|end|>"
        "{% endfor %}<|start|>assistant"
    )
    with load_with_template(tmp_path, template) as model:
        as_published = model.render_chat(FRUIT)
        assert as_published.endswith("<|start|>assistant")
        assert model.render_chat(FRUIT, thinking=False) == as_published + final
        assert model.detokenize(model.read("Owls hunt.").tokenize("Why?")).endswith(final)


def test_thinking_reaches_a_template_that_calls_it_so(tmp_path):
    with load_with_template(tmp_path, "{{ 'Ponder' if thinking else 'Say' }}") as model:
        assert model.render_chat(FRUIT, thinking=True) == "Ponder"
        overruled = {"enable_thinking": False}
        assert model.render_chat(FRUIT, thinking=True, template_args=overruled) == "Say"
