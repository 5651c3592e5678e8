"""Strings and conversations become the tokens that transformers makes of them."""

import pytest
import small_models
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import kvfork

TEXTS = ["Hello", " two  spaces ", "a\r\n\tb\n\n", "1234567.89", "naïve 東京 🙂", "don't , stop ."]

CONVERSATIONS = [
    [{"role": "user", "content": "Name a fruit."}],
    [{"role": "system", "content": " Be brief. "}, {"role": "user", "content": "\nÇa va? 🙂\n"}],
    [
        {"role": "user", "content": 'Is "<b>" & {{ this }} markup?'},
        {"role": "assistant", "content": "<think>Hmm.</think>\n\nYes. "},
        {"role": "user", "content": ""},
    ],
]

# What the templates of Llama and Qwen ask of the environment: BOS, trimmed blocks, namespaces,
# reverse slices, loop controls, string methods, tojson and the generation tag.
TEMPLATE = r"""{{ bos_token }}
{% set state = namespace(last_user=-1) %}
{% for message in messages[::-1] %}
    {% if message.role == "user" %}
        {% set state.last_user = messages | length - loop.index %}
        {% break %}
    {% endif %}
{% endfor %}
{% if tools is not none %}Tools: {{ tools | tojson(indent=2) }}{% endif %}
Date: {{ date_string | default("unknown") }}
{% for message in messages %}
<|im_start|>{{ message.role }}
    {% if message.role == "assistant" %}
{% generation %}{{ message.content.split("</think>")[-1].lstrip("\n") }}{% endgeneration %}
    {% elif loop.index0 == state.last_user %}
{{ message | tojson }}
    {% else %}
{{ message.content | trim }}
    {% endif %}
{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""


def their_chat_ids(tokenizer, messages, **arguments):
    encoded = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **arguments)
    return encoded["input_ids"]


@pytest.fixture(scope="module", params=["jinja-file", "config-key"])
def with_bos(request, twins, tmp_path_factory):
    """A model whose tokenizer and template both add BOS, as Llama 3's do; and that tokenizer."""
    folder, bos = tmp_path_factory.mktemp("with-bos"), "<|endoftext|>"
    backend = AutoTokenizer.from_pretrained(twins("smollm2").source).backend_tokenizer
    backend.post_processor = TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, backend.token_to_id(bos))]
    )
    PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=bos, eos_token="<|im_end|>", chat_template=TEMPLATE
    ).save_pretrained(folder, save_jinja_files=request.param == "jinja-file")
    small_models.build("llama3.2", vocab_size=backend.get_vocab_size()).save_pretrained(folder)
    with kvfork.load(folder) as model:
        yield model, AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_strings_and_back(twins, name):
    pair = twins(name)
    for text in TEXTS:
        ids = pair.tokenizer(text).input_ids
        assert pair.ours.tokenize(text) == ids
        assert pair.ours.detokenize(ids) == pair.tokenizer.decode(ids)


def test_special_tokens_are_text_unless_asked_for(twins):
    pair, text = twins("smollm2"), "<|im_start|>user\nHi<|im_end|>"
    assert pair.ours.tokenize(text) == pair.tokenizer(text, split_special_tokens=True).input_ids
    assert pair.ours.tokenize(text, special_tokens=True) == pair.tokenizer(text).input_ids


def test_a_string_gets_the_tokenizers_bos(with_bos):
    model, tokenizer = with_bos
    ids = tokenizer("Hello").input_ids
    assert ids[0] == tokenizer.bos_token_id
    assert model.tokenize("Hello") == ids


@pytest.mark.parametrize("messages", CONVERSATIONS)
def test_smollm2s_template(twins, messages):
    pair = twins("smollm2")
    assert pair.ours.tokenize_chat(messages) == their_chat_ids(pair.tokenizer, messages)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"date_string": "3 May 1874", "tools": [{"name": "größe", "about": "a < b & 'c'"}]}],
    ids=["plain", "arguments"],
)
@pytest.mark.parametrize("messages", CONVERSATIONS)
def test_a_demanding_template(with_bos, messages, arguments):
    model, tokenizer = with_bos
    ids = model.tokenize_chat(messages, template_args=arguments)
    assert ids == their_chat_ids(tokenizer, messages, **arguments)
    assert ids.count(tokenizer.bos_token_id) == 1
