"""A chat template is a stranger's program. It ends soon and in little memory, whatever it does."""

import re
from functools import partial
from pathlib import Path

import pytest
import tiny_models
from jinja2.ext import loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment
from support import outcomes_under_caps

import kvfork
from kvfork._input import limits

CHAT = [{"role": "user", "content": "Name a fruit."}]
TIME = "InputError: .*was stopped, as it ran for more than"
MEMORY = r"InputError: .*was stopped, as it (made a value of|asked for) more than [\d,]+ bytes"
UNSAFE = "InputError: .*unsafe"

BIG = "{% set big = 'x' * 1000000 %}"
MANY = "range(100000)"


def repeated(start, step, then="", times=MANY):
    """Sets ns.x to `step`, again and again."""
    loop = f"{{% for i in {times} %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(x={start}) %}}{loop}{then}"


def for_ever(body):
    return f"{{% for i in {MANY} %}}{{% for j in {MANY} %}}{body}{{% endfor %}}{{% endfor %}}"


HOSTILE = {
    "empty loops": (for_ever(""), TIME),
    "filtered loops": (
        f"{BIG}{{% for c in big if 'ab' in '{'a' * 150_000}' %}}{{% endfor %}}",
        TIME,
    ),
    "comparisons": (BIG + for_ever("{% if 'xy' in big %}{% endif %}"), TIME),
    "forking recursion": (
        "{% macro f(n) %}{% if n %}{% set a = f(n - 1) %}{% set b = f(n - 1) %}{% endif %}"
        "{% endmacro %}{{ f(60) }}",
        TIME,
    ),
    "a long path for each item": (
        "{{ (['a'] * 50000) | map(attribute='0.' * 100000 + '0') | list }}",
        TIME,
    ),
    "endless output": (for_ever("x" * 1000), MEMORY),
    "endless buffered output": ("{% set x %}" + for_ever("x" * 1000) + "{% endset %}", MEMORY),
    "buffered lists": (
        "{% set l = ['x' * 1000000] %}{% set x %}" + for_ever("{{ l }}") + "{% endset %}",
        MEMORY,
    ),
    "a huge range": ("{{ range(10**12) | list }}", "InputError: .*Range too big"),
    "string times": ("{{ 'x' * 10**10 }}", MEMORY),
    "times string": ("{{ 10000000000 * 'x' }}", MEMORY),
    "list times": ("{{ [0] * 10**9 }}", MEMORY),
    "list of big strings": (BIG + "{{ [big] * 10000 }}", MEMORY),
    "a power": ("{{ 9 ** (9 ** 9) }}", MEMORY),
    "squaring": (repeated(3, "ns.x * ns.x"), "InputError: .*more than 64 bits"),
    "colliding keys": (
        f"{{{{ {{}}.fromkeys(range(0, {(2**61 - 1) * 99_999}, {2**61 - 1})) }}}}",
        "InputError: .*more than 64 bits",
    ),
    "doubling by plus": (repeated("'x'", "ns.x + ns.x"), MEMORY),
    "doubling by tilde": (repeated("'x'", "ns.x ~ ns.x"), MEMORY),
    "doubling by replace": (repeated("'x'", "ns.x | replace('x', 'xx')"), MEMORY),
    "doubling by escapes": (repeated("'\"'", "ns.x | tojson"), MEMORY),
    "doubling a list": (repeated("[0]", "[ns.x, ns.x]", "{{ ns.x }}", "range(80)"), MEMORY),
    "doubling a dict": (repeated(0, "dict(a=ns.x, b=ns.x)", "{{ ns.x }}", "range(80)"), MEMORY),
    "doubling in a block": (
        "{% macro f(x) %}{% set y %}{{ x }}{{ x }}{% endset %}{{ f(y) }}{% endmacro %}{{ f('x') }}",
        MEMORY,
    ),
    "doubling arguments": (
        "{% macro f() %}{{ f(varargs, varargs) }}{% endmacro %}{{ f(1) }}",
        MEMORY,
    ),
    "one long concatenation": (BIG + "{{ big" + "~big" * 3000 + " }}", MEMORY),
    "a chain of copies": (BIG + repeated(0, "namespace(a=ns.x, b=big[1:])"), MEMORY),
    "a chain of parts": (
        BIG
        + "{% set ns = namespace(x=0) %}"
        + for_ever(
            "{% set link = namespace(a=ns.x) %}{% set ns.x = link %}"
            "{% set link.b = (big ~ 'y').split('y')[0] %}"
        ),
        MEMORY,
    ),
    "a chain of namespaces": (
        "{% set d = {}.fromkeys(range(20000)) %}" + repeated(0, "namespace(d, a=ns.x)"),
        MEMORY,
    ),
    "many ways to one value": (
        BIG + "{% set ns = namespace() %}{% set l = [ns] * 10000 %}{% set ns.a = big %}"
        "{{ l | join(attribute='a') }}",
        MEMORY,
    ),
    "deep data": (repeated("()", "(ns.x,)", "{{ {ns.x: 1} }}"), "InputError: .*nested its data"),
    "deep recursion": (
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "InputError: .*nested its calls more than 100 deep",
    ),
    "a recursive loop": (
        "{% for x in [0] recursive %}{{ loop([0]) }}{% endfor %}",
        "InputError: .*nested its calls",
    ),
    "a recursive block": (
        "{% block b %}{{ self.b() }}{% endblock %}",
        "InputError: .*nested its calls",
    ),
    **{
        expression: (f"{BIG}{{{{ {expression} }}}}", MEMORY)
        for expression in [
            "'x' | center(10000000000)",
            "'x' | center(width=10**10)",
            "['x'] | map('center', 10**10) | list",
            "'x'.ljust(10**10)",
            "'x'['zfill'](10**10)",
            "('x' | attr('rjust'))(10**10)",
            "('x' | safe).center(10**10)",
            "('\t' * 100000).expandtabs(100000)",
            "('a\n' * 100000) | indent(100000)",
            "('a\n' * 100000) | indent(big)",
            "'%9999999999d' % 1",
            "'%*d' % (9999999999, 1)",
            "('%(a)s' * 10000) % {'a': big}",
            "'%9999999999s' | format('x')",
            "'%2000000000d' is odd",
            "'{:9999999999}'.format(1)",
            "('{0}' * 10000).format(big)",
            "big.replace('x', big)",
            "big | replace(new=big, old='')",
            "big.join(big)",
            "big.join(range(100000) | map('string'))",
            "range(100000) | join(big)",
            "range(100000) | map(attribute='a', default=big) | list",
            "range(100000) | groupby('a', default=big)",
            "[[big]] | sort(attribute='0,' * 10000)",
            "([[0]] * 50000) | sum(start=[0] * 50000)",
            "[1] | batch(10**10, 0) | list",
            "[1] | slice(10**10) | list",
            "1 | round(10**9, 'ceil')",
            "[[1]] | tojson(indent=10**10)",
            "range(100000) | list | tojson(separators=(big, big))",
            "big.rfind('xy' + 'x' * 500000)",
            "big | trim('y' * 500000 + 'x')",
            "strftime_now('%1000Y' * 500000)",
            "big.encode('punycode')",
            "big.encode().replace('x'.encode(), big.encode())",
            "'x'.encode().center(10**10)",
            "'%9999999999d'.encode() % 1",
            "big.translate({120: big})",
            "(1).to_bytes(10**10, 'big')",
            "big | wordwrap(1)",
            "big | wordwrap(wrapstring=big)",
            "{big: range(10000) | list} | pprint",
            "('<>' * 500000) | striptags",
            "big | urlize",
            "lipsum(10**9)",
            "([cycler(big)] * 10000) | join(attribute='current')",
            "('{0.a}' * 100).format(namespace(a=big * 3))",
        ]
    },
    "a width from an argument": (
        "{{ '{:{}}'.format(1, '9' * 10) }}",
        "InputError: .*format field.*without it",
    ),
    "a constant that Jinja would fold": (
        "{% autoescape 'x' | center(10000000000) %}{% endautoescape %}",
        MEMORY,
    ),
    **{
        expression: (f"{{{{ {expression} }}}}", UNSAFE)
        for expression in [
            "''.__class__",
            "messages['__class__']",
            "raise_exception.__globals__",
            "raise_exception | attr('__globals__')",
            "joiner.__init__",
            "self._TemplateReference__context.environment",
            "messages.append(1)",
            "messages[0].update(a=1)",
        ]
    },
    "a dict changed through its class": (
        "{{ dict.update(messages[0], a=1) }}",
        "InputError: .*no attribute 'update'",
    ),
    "another file": ("{% include 'config.json' %}", "InputError: .*no loader"),
    "a long source": ("x" * 400_001, "ModelError: .*400,001 characters, but may have 400,000"),
    "deep brackets": ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "ModelError: .*too deeply"),
    "deep loops": ("{% for x in y %}" * 50 + "{% endfor %}" * 50, "ModelError: .*too deeply"),
    "a long number": ("{{ " + "9" * 100_000 + " }}", "ModelError: .*vast number"),
    "a long complaint": (BIG + "{{ raise_exception(big) }}", "InputError: .*chat: x{500}$"),
}


def rendered(folder, template, messages=CHAT, **arguments):
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    with kvfork.load(folder, threads=1, memory="10MB") as model:
        return model.detokenize(model.tokenize_chat(messages, template_args=arguments))


def capped_calls(folder):
    for name, (template, expected) in HOSTILE.items():
        # Only to keep the test short. The others must meet their own limit first.
        limits.MAX_TEMPLATE_SECONDS = 0.1 if expected is TIME else 60
        yield name, partial(rendered, Path(folder), template)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.write_llama(tmp_path_factory.mktemp("templates"))


@pytest.fixture(scope="module")
def outcomes(folder):
    return outcomes_under_caps(__name__, folder)


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_template_is_stopped_with_the_reason(outcomes, name):
    assert re.match(HOSTILE[name][1], outcomes[name])


def test_a_namespace_does_not_print_what_it_holds(folder):
    template = repeated(0, "namespace(a=ns.x, b=ns.x)", "{{ ns.x }}", "range(20)")
    assert rendered(folder, template) == "<Namespace>"


@pytest.mark.parametrize(
    "expression",
    [
        "(text * 600).replace('r' * 6000, '') | length",
        "(text * 600) | replace(new='', old='r' * 6000) | length",
        "(text * 600).replace('', 'r' * 6000, 1) | length",
        "cycler('a', 'b').next()",
        "text | wordwrap(9, wrapstring='/')",
        "{'key': [text] * 3} | pprint",
        "text | striptags",
        "text | urlize",
        "[text] | random",
        "text.encode('utf-16').decode('utf-16').translate({97: 'aa'})",
        "(258).to_bytes(2, 'big').hex()",
        "lipsum(2, false).count('\\n')",
        "'{0[role]} {0.content}'.format(messages[0])",
    ],
)
def test_what_is_rare_in_a_chat_is_rendered_as_plain_jinja_renders_it(folder, expression):
    template, text = f"{{{{ {expression} }}}}", "See <b>a map</b> at www.example.org, or ask."
    expected = ImmutableSandboxedEnvironment().from_string(template)
    assert rendered(folder, template, text=text) == expected.render(messages=CHAT, text=text)


# What the templates of Llama 3, Qwen3, Mistral and their fine-tunes do between them.
BUSY = r"""
{%- macro typed(schema) -%}
    {%- if schema['items'] is defined and schema['items'] is mapping -%}
        {{ 'list[%s]' % typed(schema['items']) }}
    {%- else -%}{{ schema.get('type', 'any') | upper }}{%- endif -%}
{%- endmacro %}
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


@pytest.mark.parametrize(("count", "words"), [(3001, 1), (500, 200), (1, 100_000)])
def test_a_long_chat_is_rendered_as_plain_jinja_renders_it(folder, monkeypatch, count, words):
    monkeypatch.setattr(limits, "MAX_TEMPLATE_SECONDS", 600)  # However slow the machine.
    text = f"<think>Well.</think>\n{tiny_models.prose(words)} "
    turns = [{"role": "assistant" if i % 2 else "user", "content": text} for i in range(count)]
    messages = [{"role": "system", "content": "Be brief."}, *turns]
    tools = [{"name": f"f{i}", "returns": {"items": {"type": "int"}}} for i in range(100)]
    plain = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols]
    )
    expected = plain.from_string(BUSY).render(messages=messages, tools=tools)
    assert rendered(folder, BUSY, messages, tools=tools) == expected
