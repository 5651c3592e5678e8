"""Small chat models with each family's format of calls, which can be made to say a given reply."""

import json
import re

import tiny_models
from support import reference_tokenizer

import kvfork

ASK = [{"role": "user", "content": "Who pays?"}]
END = tiny_models.GPT2_END

_OBJECT = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}'
_KEYWORDS = (
    "{{ f.name }}({% for k, v in f.arguments.items() %}{{ k }}={{ VALUE }}"
    "{{ ', ' if not loop.last }}{% endfor %})"
)
_GEMMA = (
    "{% macro v(x) %}{% if x is string %}<|\"|>{{ x }}<|\"|>{% elif x is mapping %}{{ '{' }}"
    "{% for k, y in x | dictsort %}{{ k }}:{{ v(y) }}{{ ',' if not loop.last }}{% endfor %}}"
    "{% elif x is sequence %}[{% for y in x %}{{ v(y) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ x | tojson }}{% endif %}{% endmacro %}"
)
_XML = (
    "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments.items() %}"
    "<parameter={{ k }}>\n{{ v | tojson if v is iterable and v is not string else v }}\n"
    "</parameter>\n{% endfor %}</function>\n</tool_call>"
)


def _template(call, before="", between="", after="", *, top="", opening=""):
    return (
        f"{top}{{% if tools %}}<|system|>{{{{ tools | tojson }}}}{END}{{% endif %}}"
        "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% if m.tool_calls %}"
        f"{before}{{% for c in m.tool_calls %}}{{% set f = c.function %}}{call}"
        f"{{{{ {json.dumps(between)} if not loop.last }}}}{{% endfor %}}{after}{{% endif %}}{END}"
        f"{{% endfor %}}<|assistant|>{opening}"
    )


TEMPLATES = {
    "gpt-oss": _template(
        " to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}",
        top="{# <|start|> <|end|> <|constrain|> #}",
    ),
    "Gemma 4": _template(
        "<|tool_call>call:{{ f.name }}{{ v(f.arguments) }}<tool_call|>",
        top=_GEMMA + "{# <|channel> <channel|> #}",
    ),
    "Qwen3.5": _template(_XML, between="\n"),
    "Hermes": _template(
        f"<tool_call>\n{_OBJECT}}}\n</tool_call>", between="\n", top="{# <think> </think> #}"
    ),
    "Nemotron Nano 2": _template(_OBJECT + "}", "<TOOLCALL>[", ", ", "]</TOOLCALL>"),
    "Mistral Small 3.2": _template(
        "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}"
    ),
    "Ministral 3": _template(
        "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}", top="{# [THINK] [/THINK] #}"
    ),
    "Mistral": _template(_OBJECT + ', "id": "{{ c.id }}"}', "[TOOL_CALLS][", ", ", "]"),
    "LFM2": _template(
        _KEYWORDS.replace("VALUE", "([v] | string)[1:-1]"),
        "<|tool_call_start|>[",
        ", ",
        "]<|tool_call_end|>",
    ),
    "OLMo 3": _template(
        _KEYWORDS.replace("VALUE", "v | tojson"), "<function_calls>", "\n", "</function_calls>"
    ),
    "Phi-4-mini": (
        "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% if m.tools %}<|tool|>"
        f"{{{{ m.tools }}}}<|/tool|>{{% endif %}}{END}{{% endfor %}}<|assistant|>"
        "{# <|tool_call|> <|/tool_call|> #}"
    ),
    "Granite 3": _template(_OBJECT + "}", "<|tool_call|>[", ", ", "]"),
    "Llama 3": _template(
        _OBJECT.replace('"arguments"', '"parameters"') + "}",
        top="Environment: ipython{# <|python_tag|> #}",
    ),
    "none": (
        "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}"
        f"{END}{{% endfor %}}<|assistant|>"
    ),
}

_MARKER = re.compile(
    r"<\|[\w/\"]+\|?>|<\w+\|>|\[/?[A-Z_]{4,}\]|</?(?:think|tool_call|function_calls|TOOLCALL)>"
)
_ROLES = ["<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]


def tool(name, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def write(folder, template, *, as_tokens=True, script=(), writer=None):
    """With `as_tokens`, the template's markers are tokens. `writer` makes other than a GPT-2."""
    spelled = _MARKER.findall(template) if as_tokens else []
    markers = [END, *_ROLES, *spelled]
    write_model = writer or tiny_models.write_gpt2
    tokenizer = json.loads((write_model(folder) / "tokenizer.json").read_text())
    added = tokenizer["added_tokens"]
    for marker in markers:
        if marker not in [token["content"] for token in added]:
            added.append(added[0] | {"id": added[-1]["id"] + 1, "content": marker})
    gpt2 = {} if writer else {"script": script, "n_positions": 4096}
    write_model(folder, vocab_size=added[-1]["id"] + 1, **gpt2)
    tiny_models.edit_json(folder / "tokenizer.json", added_tokens=added)
    tiny_models.edit_json(folder / "tokenizer_config.json", eos_token=END)
    (folder / "chat_template.jinja").write_text(template)
    return folder


def saying(folder, template, reply, prompt_of, *, as_tokens=True):
    """A model that wants to write `reply` and then end, after the prompt of `prompt_of(model)`.

    Of a list, every other string is only spelled, whatever markers it has.
    """
    with kvfork.load(write(folder, template, as_tokens=as_tokens), threads=1) as model:
        script = [0] * (len(prompt_of(model)) - 1)
        for i, text in enumerate([reply] if isinstance(reply, str) else reply):
            script += text.encode() if i % 2 else reference_tokenizer(folder).encode(text).ids
        script += [model.eos_token_id] * 3
    return kvfork.load(write(folder, template, as_tokens=as_tokens, script=script), threads=1)


def chat(folder, template, reply, messages=ASK, *, as_tokens=True, **options):
    """What `chat` makes of that reply. Its stream must add up to the same."""
    layout = {
        k: options[k] for k in ("tools", "thinking", "continue_final_message") if k in options
    }
    options.setdefault("max_new_tokens", 1000)

    def prompt_of(model):
        return model.tokenize_chat(messages, **layout)

    with saying(folder, template, reply, prompt_of, as_tokens=as_tokens) as model:
        result = model.chat(messages, **options)
        deltas = list(model.chat(messages, stream=True, **options))
    assert deltas[-1].result == result
    assert "".join(delta.text for delta in deltas) == result.text
    assert "".join(delta.reasoning for delta in deltas) == result.reasoning
    assert [call for delta in deltas for call in delta.tool_calls] == result.tool_calls
    return result
