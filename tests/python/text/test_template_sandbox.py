"""A chat template runs in Jinja's sandbox, and whatever goes wrong in it is a clear error."""

import pytest
import tiny_models
from jinja2.ext import loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

import kvfork

CHAT = [{"role": "user", "content": "Name a fruit."}]


def rendered(folder, template, messages=CHAT, **arguments):
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    with kvfork.load(folder, threads=1, memory="10MB") as model:
        return model.detokenize(model.tokenize_chat(messages, template_args=arguments))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.write_llama(tmp_path_factory.mktemp("templates"))


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception.__globals__.json }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ range(10**12) | list }}", "Range too big"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ raise_exception('x' * 1000) }}", "chat: x{500}$"),
    ],
)
def test_a_template_that_fails_gives_its_cause(folder, template, cause):
    with pytest.raises(kvfork.InputError, match=cause):
        rendered(folder, template)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("\n{% if %}", "broken at line 2: Expected an expression"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "broken: .*recursion"),
        ("{% for x in y %}" * 50 + "{% endfor %}" * 50, "broken: .*nested"),
    ],
    ids=["syntax", "brackets", "loops"],
)
def test_a_template_that_cannot_be_compiled_is_the_models_fault(folder, template, cause):
    with pytest.raises(kvfork.ModelError, match=cause):
        rendered(folder, template)


def test_a_variable_printed_in_every_turn_cannot_fill_the_memory(folder):
    template = "{% for message in messages %}{{ message.content + eos_token }}{% endfor %}"
    with pytest.raises(kvfork.InputError, match="shorten template_args"):
        rendered(folder, template, CHAT * 10_000, eos_token="x" * 250_000)


# What the templates of Llama 3, Qwen3, Mistral and their fine-tunes do between them.
BUSY = r"""
{%- macro typed(schema) -%}
    {%- if schema['items'] is defined and schema['items'] is mapping -%}
        {{ 'list[%s]' % typed(schema['items']) }}
    {%- else -%}{{ schema.get('type', 'any') | upper }}{%- endif -%}
{%- endmacro %}
{{- messages[0].content }}
{%- set turns = messages[1:] %}
{%- set asked = turns | selectattr('role', 'equalto', 'user') | list %}
{%- set state = namespace(last=none, roles=[], text='') %}
{%- for tool in tools %}
    {{- '{}: {:>6}'.format(tool.name, typed(tool.returns)) ~ '\n' ~ tool | string | indent(2) }}
    {%- for key, value in tool | dictsort if key != 'name' %}{{ key }}={{ value }}{% endfor %}
{%- endfor %}
{%- for turn in turns[::-1] if state.last is none and turn.role == 'user' %}
    {%- set state.last = (turns | length - 1) - loop.index0 %}
{%- endfor %}
{%- for turn in turns %}
    {%- if (turn['role'] == 'user') != (loop.index0 is even) %}{{ 1 // 0 }}{% endif %}
    {%- set said = turn.content.split('</think>')[-1].lstrip('\n').replace('\r\n', '\n') %}
    {%- if loop.index0 < 1000 %}
        {%- set state.roles = state.roles + [turn.role[0]] %}
        {%- set state.text = (state.text ~ turn.role) + said + '\n' %}
    {%- endif %}
    {%- set heading %}[{{ turn.role | capitalize }}]{% endset %}
    {{- heading + ('!' if turn == asked[-1] or loop.last else '') + said | trim + '\n' }}
{%- endfor %}
{{- state.roles | unique | sort | join(', ') ~ state.last ~ state.text | length ~ '-' * 3 }}
"""


@pytest.mark.parametrize(("count", "words"), [(501, 20), (1, 100_000)])
def test_a_long_chat_is_rendered_as_plain_jinja_renders_it(folder, count, words):
    text = f"<think>Well.</think>\n{tiny_models.prose(words)} "
    turns = [{"role": "assistant" if i % 2 else "user", "content": text} for i in range(count)]
    messages = [{"role": "system", "content": "Be brief."}, *turns]
    tools = [{"name": f"f{i}", "returns": {"items": {"type": "int"}}} for i in range(100)]
    plain = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols]
    )
    expected = plain.from_string(BUSY).render(messages=messages, tools=tools)
    assert rendered(folder, BUSY, messages, tools=tools) == expected
