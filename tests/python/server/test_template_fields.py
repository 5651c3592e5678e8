"""Routes pass on what changes a chat template's text, or the start of a score."""

import pytest
import tiny_models
from serving import CHAT, serving
from support import BRIEF, QUESTION

import kvfork

TEMPLATE = r"""{{- tone | default("plain") }}{{ reasoning_effort }}{{ verbosity }}
{%- for message in messages %}
    {{- "<|start_header_id|>" + message.role + "<|end_header_id|>" }}
    {%- if message.content is string %}{{ message.content }}
    {%- else %}{{ message.content | map(attribute="text") | join("\n") }}{% endif %}
    {{- "<|eot_id|>" }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- "<|start_header_id|>assistant<|end_header_id|>" }}
    {%- if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}"""
USER, ASSISTANT = (f"<|start_header_id|>{role}<|end_header_id|>" for role in ("user", "assistant"))
ASKED = f"{USER}Name a fruit.<|eot_id|>{ASSISTANT}"
PARTS = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tiny_models.write_llama(tmp_path_factory.mktemp("models") / "thinker")
    tiny_models.edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE)
    return folder


@pytest.mark.parametrize(
    ("body", "prompt"),
    [
        ({}, f"plain{ASKED}"),
        (
            {"chat_template_kwargs": {"tone": "curt", "enable_thinking": False}},
            f"curt{ASKED}<think></think>",
        ),
        (
            {
                "messages": [*CHAT, {"role": "assistant", "content": "It is"}],
                "continue_final_message": True,
            },
            f"plain{ASKED}It is",
        ),
        (
            {"messages": [{"role": "user", "content": PARTS}]},
            f"plain{USER}one\ntwo<|eot_id|>{ASSISTANT}",
        ),
        ({"reasoning_effort": "none"}, f"plain{ASKED}<think></think>"),
        ({"reasoning_effort": "high", "verbosity": "low"}, f"plainhighlow{ASKED}"),
        (
            {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}},
            f"plain{ASKED}",
        ),
    ],
    ids=["default", "variables", "continued", "parts", "no effort", "hints", "overridden"],
)
def test_a_chat_is_rendered_as_its_fields_say(folder, body, prompt):
    settings = {"max_tokens": 8, "ignore_eos": True, "temperature": 0, "logprobs": True}
    with serving(folder) as server:
        reply = server.post("/v1/chat/completions", **{"messages": CHAT} | body | settings)
        expected = server.model.generate(prompt, bos=False, special_tokens=True, **BRIEF)
    assert [x["logprob"] for x in reply["choices"][0]["logprobs"]["content"]] == expected.logprobs


def test_a_document_keeps_its_templates_variables(folder, tmp_path):
    ways = [{}, {"thinking": True}, {"chat_template_kwargs": {"tone": "curt"}}]
    with serving(folder, store=tmp_path) as server:
        paths = [server.read("Owls hunt.", **way) for way in ways]
    answers = set()
    with serving(folder, store=tmp_path) as server, kvfork.load(folder, threads=1) as model:
        for path, way in zip(paths, ways, strict=True):
            kept = server.get(path)
            assert kept | way == kept
            variables, thinking = kept["chat_template_kwargs"], kept["thinking"]
            document = model.read("Owls hunt.", template_args=variables, thinking=thinking)
            (answer,) = server.post(f"{path}/ask", questions=QUESTION, **BRIEF)["data"]
            assert answer["logprobs"] == document.ask(QUESTION, **BRIEF).logprobs
            answers.add(tuple(answer["logprobs"]))
    assert len(answers) == len(ways)


def test_a_documents_thought_is_given_apart_by_every_route(tmp_path):
    opened = TEMPLATE.replace("<think></think>", "<think></think>{% else %}<think>")
    (tiny_models.write_llama(tmp_path) / "chat_template.jinja").write_text(opened)
    with serving(tmp_path) as server:
        expected = server.model.read("Owls hunt.", thinking=True).ask("Name a fruit.", **BRIEF)
        assert expected.reasoning
        path, asked = server.read("Owls hunt.", thinking=True), {"questions": "Name a fruit."}
        (answer,) = server.post(f"{path}/ask", **asked, **BRIEF)["data"]
        deltas = server.events(f"{path}/ask", **asked, **BRIEF)
        settings = {"model": path.rpartition("/")[2], "temperature": 0, "ignore_eos": True}
        (choice,) = server.chat(messages=CHAT, max_tokens=8, **settings).choices
    assert answer["reasoning"] == "".join(x["reasoning"] for x in deltas) == expected.reasoning
    assert (choice.message.reasoning_content, choice.message.content) == (expected.reasoning, "")


def test_scores_take_a_separator_and_a_start_tokens_spelling(server, llama):
    def logprobs(**body):
        return [x["logprobs"] for x in server.post("/v1/score", **body)["data"]]

    spaced = llama.score(" mill", context="She opened the").logprobs
    dashed = llama.score("mill", context="She opened the-").logprobs
    joined = {"texts": ["mill", "mill"], "context": "She opened the"}
    assert logprobs(**joined, context_separator=" ") == [spaced, spaced]
    assert logprobs(**joined, context_separator=[" ", "-"]) == [spaced, dashed]

    start = tiny_models.END_OF_TEXT
    expected = llama.score("Owls hunt.", bos=start).logprobs
    assert logprobs(texts="Owls hunt.", bos=start) == [expected] != logprobs(texts="Owls hunt.")
    found = server.post("/v1/branch", text="Owls hunt.", candidates=2, bos=start)
    assert found["logprob"] == llama.branch("Owls hunt.", 2, bos=start).logprob.tolist()


@pytest.mark.parametrize(
    "body", [{"messages": CHAT * 2049}, {"chat_template_kwargs": {"eos_token": "x" * 257}}]
)
def test_what_would_multiply_a_templates_work_is_refused(folder, body):
    with serving(folder) as server:
        error = server.refusal("/v1/chat/completions", **{"messages": CHAT} | body)
    assert error["param"] == next(iter(body))
