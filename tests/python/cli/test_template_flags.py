import csv
from pathlib import Path

import pytest
import tiny_chats
import tiny_models
from row_files import write_rows

import kvfork

TEMPLATE = (
    "{{ mood }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}Reply:"
    "{% if enable_thinking is defined %}"
    "{{ ' aloud' if enable_thinking else ' at once' }}{% endif %}"
)
FLAGS = [
    ([], {}),
    (["--thinking"], {"thinking": True}),
    (["--no-thinking"], {"thinking": False}),
    (["--template-args", '{"mood": "Calm. "}'], {"template_args": {"mood": "Calm. "}}),
]


@pytest.fixture
def thinker(in_own_folder):
    (tiny_models.write_llama(Path("thinker")) / "chat_template.jinja").write_text(TEMPLATE)
    Path("f.txt").write_text("Ada pays.")
    with kvfork.load("thinker", threads=1) as model:
        yield model


def test_the_templates_variables_reach_a_document(ask, thinker):
    answers = [
        ask("f.txt", "Who?", "--json", "-m", "thinker", *flags).records[0]["logprobs"]
        for flags, _ in FLAGS
    ]
    documents = [thinker.read("Ada pays.", **arguments) for _, arguments in FLAGS]
    assert answers == [each.ask("Who?", max_new_tokens=6).logprobs for each in documents]
    assert len(set(map(tuple, answers))) == 3  # Without a flag, it does not think.


def test_the_templates_variables_reach_a_chat(generate, thinker):
    chat = [{"role": "user", "content": "Ada pays."}]
    expected = [
        thinker.chat(chat, max_new_tokens=4, **arguments).logprobs for _, arguments in FLAGS
    ]
    assert len(set(map(tuple, expected))) == 4
    for (flags, _), logprobs in zip(FLAGS, expected, strict=True):
        assert generate("f.txt", "--chat", "-m", "thinker", *flags).column("logprobs") == [logprobs]
    rows = write_rows(*({"messages": chat, **arguments} for _, arguments in FLAGS))
    assert generate(rows, "-m", "thinker").column("logprobs") == expected


def test_a_variable_that_would_have_no_effect_is_a_wrong_call(ask, generate, thinker, gpt2_folder):
    thinker.read("Ada pays.").save("f.kvf")
    assert "add --chat" in generate("f.txt", "-m", "thinker", "--thinking", status=2).err
    assert "--thinking cannot be changed" in ask("f.kvf", "Who?", "--thinking", status=2).err
    assert "JSON object" in ask("f.txt", "Who?", "--template-args", "mood=calm", status=2).err
    plain = ask("f.txt", "Who?", "-m", gpt2_folder, "--template-args", '{"a": 1}', status=2)
    assert "no chat template" in plain.err


@pytest.mark.parametrize("text", ["docs/acme.pdf", "https://example.org/lease"])
def test_a_files_content_is_text_even_if_it_is_only_a_name(ask, text):
    Path("f.txt").write_text(text)
    assert ask("f.txt", "Which file?", "--json").column("error") == [None]
    assert [entry.preview for entry in kvfork.Store().list()] == [text]


def test_a_thought_is_shown_and_written_apart(ask, generate, in_own_folder):
    template, reply = tiny_chats.TEMPLATES["Hermes"], "<think>Hm.</think>Ada"
    Path("f.txt").write_text("Who pays?")
    flags = ("--thinking", "--max-new-tokens", 20, "-m")

    def question(model):
        return model.read("Who pays?", thinking=True).tokenize("Who?")

    tiny_chats.saying(Path("reader"), template, reply, question).close()
    shown = ask("f.txt", "Who?", *flags, "reader")
    assert shown.out == "Ada\n"
    assert "Hm." in shown.err.splitlines()
    assert ask("f.txt", "Who?", "--json", *flags, "reader").column("reasoning") == ["Hm."]

    tiny_chats.chat(Path("talker"), template, reply)
    generate("f.txt", "--chat", "-o", "out.csv", *flags, "talker")
    [row] = csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert (row["reasoning"], row["text"]) == ("Hm.", "Ada")
