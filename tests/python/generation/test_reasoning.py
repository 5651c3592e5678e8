"""A model's thought is kept out of its answer, and nothing binds it."""

import pytest
import tiny_chats
from tiny_chats import ASK, END, TEMPLATES, tool

OPENED = TEMPLATES["Hermes"] + "<think>\n"
HARMONY = TEMPLATES["gpt-oss"].removesuffix("<|assistant|>") + "<|start|>assistant"
HARMONY = "{# <|channel|>final<|message|> #}" + HARMONY
NEXT = "<|end|><|start|>assistant<|channel|>"
THOUGHT = 'Is it {"a"?\n\nOr <b>.'

each_way = pytest.mark.parametrize(
    ("template", "before"),
    [
        (TEMPLATES["Hermes"], f"<think>\n{THOUGHT}\n</think>\n\n"),
        (OPENED, f"{THOUGHT}\n</think>\n\n"),
        (TEMPLATES["Gemma 4"], f"<|channel>thought\n{THOUGHT}\n<channel|>"),
        (TEMPLATES["Ministral 3"], f"[THINK]{THOUGHT}[/THINK]"),
        (HARMONY, f"<|channel|>analysis<|message|>{THOUGHT}{NEXT}final<|message|>"),
    ],
    ids=["model opens", "template opens", "gemma", "mistral", "harmony"],
)


def parts(result):
    return result.reasoning, result.text, result.finish_reason


@each_way
@pytest.mark.parametrize("as_tokens", [True, False])
@pytest.mark.parametrize(
    ("answer", "options"),
    [
        ("Ada does. ", {}),
        ("Ada does. ", {"tools": [tool("pay")]}),
        ("Ada does. ", {"stop": ["Or", "\n"]}),
        ('{"a": 1}', {"json_schema": {"type": "object"}}),
    ],
)
def test_the_thought_comes_apart(tmp_path, template, before, as_tokens, answer, options):
    result = tiny_chats.chat(tmp_path, template, before + answer, as_tokens=as_tokens, **options)
    assert parts(result) == (THOUGHT, answer, "stop")


@each_way
def test_a_regex_binds_only_the_answer(tmp_path, template, before):
    result = tiny_chats.chat(tmp_path, template, f"{before}\n 1874!", regex=r"\n \d{4}")
    assert parts(result) == (THOUGHT, "\n 1874", "stop")


@each_way
def test_a_thought_that_is_cut_short_is_no_answer(tmp_path, template, before):
    whole = tiny_chats.chat(tmp_path, template, before)
    for most in range(1, len(whole.token_ids)):
        cut = tiny_chats.chat(tmp_path, template, before, max_new_tokens=most)
        assert (cut.text, cut.finish_reason) == ("", "length")
        assert THOUGHT.startswith(cut.reasoning)


def test_a_bound_row_cannot_end_in_its_thought(tmp_path):
    result = tiny_chats.chat(tmp_path, OPENED, "Hm", regex="a", max_new_tokens=6)
    assert (result.text, result.finish_reason) == ("", "length")


@pytest.mark.parametrize(
    ("template", "options"),
    [(TEMPLATES["Hermes"], {}), (OPENED, {"thinking": False}), (TEMPLATES["none"], {})],
)
def test_a_reply_with_no_thought_is_all_text(tmp_path, template, options):
    text = " Write <think>this</think>.\n"
    assert parts(tiny_chats.chat(tmp_path, template, text, **options)) == ("", text, "stop")


def test_a_message_cannot_open_a_thought(tmp_path):
    template = "{# </think> #}{{ messages[0].content }}"
    messages = [{"role": "user", "content": "Say <think>"}]
    result = tiny_chats.chat(tmp_path, template + "{# <think> #}", "No.", messages)
    assert parts(result) == ("", "No.", "stop")


@pytest.mark.parametrize(("begun", "thought"), [("<think>It", "is"), ("<think>a</think>It", "")])
def test_a_reply_goes_on_in_the_part_where_it_was(tmp_path, begun, thought):
    messages = [*ASK, {"role": "assistant", "content": begun}]
    reply = " is</think>Ada" if thought else "Ada"
    result = tiny_chats.chat(
        tmp_path, TEMPLATES["Hermes"], reply, messages, continue_final_message=True
    )
    assert parts(result) == (thought, "Ada", "stop")


@pytest.mark.parametrize("thinking", [None, False])
def test_gpt_oss_may_speak_before_a_call_with_a_thought_or_without(tmp_path, thinking):
    thought = "" if thinking is False else "Hm."
    reply = f"<|channel|>analysis<|message|>{thought}{NEXT}" if thought else "<|channel|>"
    reply += f"commentary<|message|>Paying.{NEXT}commentary to=functions.pay"
    reply += " <|constrain|>json<|message|>{}" + END
    result = tiny_chats.chat(tmp_path, HARMONY, reply, tools=[tool("pay")], thinking=thinking)
    assert parts(result) == (thought, "Paying.", "tool_calls")


@pytest.mark.parametrize("options", [{}, {"regex": " [A-Z][a-z]+"}, {"stop": "m"}])
def test_a_documents_answer_has_its_thought_apart(tmp_path, options):
    def read(model):
        return model.read("Ada pays.", thinking=True)

    reply = "Hm.\n</think>\n\n Ada"
    with tiny_chats.saying(tmp_path, OPENED, reply, lambda m: read(m).tokenize("Who?")) as model:
        assert parts(read(model).ask("Who?", **options)) == ("Hm.", " Ada", "stop")
        begun = read(model).ask("Who?", answer_start="It is", max_new_tokens=2)
        assert (begun.reasoning, begun.text[:5]) == ("", "It is")
