"""Tools in published templates, and with real weights."""

from pathlib import Path

import pytest
import tiny_chats
from huggingface_hub import hf_hub_download
from support import computed
from tiny_chats import tool

import kvfork

TOOLS = [tool("get_weather", ["city"], city={"type": "string"})]
TOOLS[0]["function"]["description"] = "Gives the weather in a city."
ASK = [{"role": "user", "content": "What is the weather in Oslo?"}]


def test_granite_runs_a_loop_on_transformers_tokens_and_computes_only_what_is_new(twins):
    pair, messages, known = twins("granite"), [], 0
    model = pair.ours

    def turn():
        nonlocal known
        expected = pair.tokenizer.apply_chat_template(
            messages, tools=TOOLS, add_generation_prompt=True, return_dict=False
        )
        assert model.tokenize_chat(messages, tools=TOOLS) == expected
        reply, count = computed(model, lambda: model.chat(messages, tools=TOOLS))
        assert count <= reply.prompt_tokens - known + len(reply.token_ids)
        known = reply.prompt_tokens + len(reply.token_ids)
        messages.append(reply.message)
        return reply

    for degrees, city in enumerate(["Oslo", "Lima", "Cairo", "Paris", "Tokyo"], start=21):
        messages.append({"role": "user", "content": f"What is the weather in {city}?"})
        [call] = turn().tool_calls
        assert (call.name, call.arguments) == ("get_weather", {"city": city})
        messages.append({"role": "tool", "tool_call_id": call.id, "content": f"{degrees} C"})
        assert str(degrees) in turn().text


def test_a_model_that_knows_no_tools_makes_a_forced_call(twins):
    reply = twins("smollm2").ours.chat(ASK, tools=TOOLS, tool_choice="required")
    assert reply.finish_reason == "tool_calls"
    assert [call.arguments for call in reply.tool_calls] == [{"city": "Oslo"}]


@pytest.mark.parametrize("thinking", [True, False])
def test_smollm3s_template_gets_back_the_calls_that_it_would_drop(tmp_path, thinking):
    file = Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja"))
    template = file.read_text(encoding="utf-8")
    call = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
    said = "<think>\nHm.\n</think>\n" * thinking + call
    reply = tiny_chats.chat(tmp_path, template, said, ASK, tools=TOOLS, thinking=thinking)
    assert (reply.reasoning, reply.finish_reason) == ("Hm." * thinking, "tool_calls")

    answered = [*ASK, reply.message, {"role": "tool", "content": "4 C"}]
    with kvfork.load(tmp_path) as model:
        rendered = model.render_chat(answered, tools=TOOLS, thinking=thinking)
    assert f"{call}<|im_end|>\n<|im_start|>user\n4 C<|im_end|>" in rendered
