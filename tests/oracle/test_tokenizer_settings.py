"""Whatever in a folder changes transformers' ids, chats or end token changes ours alike."""

import json
import random
import shutil

import pytest
import tiny_models
import tiny_sentencepiece as tiny
from huggingface_hub import hf_hub_download
from peft import LoraConfig, get_peft_model
from tiny_sentencepiece import END, HI, MARKERS, USER
from tokenizers import Tokenizer as Backend
from tokenizers import models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import kvfork
from kvfork._text.files import TokenizerFiles
from kvfork._text.tokenizer import Tokenizer

BITS = ["the", " the", " note", "book", " tea", "Owls", " ", "  ", "\n", "\n\n", "\t", ",", "'s"]
BITS += ["1", "1874", "é", "e\u0301", "東京", "🙂", "<", "|>", "kvfork"]
TOOLS = [{"type": "function", "function": {"name": "weigh"}}]
FAMILIES = ["granite", "granitemoehybrid", "olmo2", "olmo3", "opt", "phi3", "qwen3_moe"]
FAMILIES += ["qwen3_5", "qwen3_5_moe", "qwen3_5_text", "qwen3_5_moe_text"]
LLAMA = {"tokenizer_class": "LlamaTokenizer"}
SENTENCEPIECE = {
    "prepend": {"spaces": "prepend"},
    "first": {"words": ["kvfork"]},
    "always": {"spaces": "always", "words": ["kvfork"]},
    "not-special": {"special": False},
    "llama": {"spaces": "prepend", **LLAMA},
    "llama-legacy": {"spaces": "prepend", "legacy": True, **LLAMA},
    "llama-not-legacy": {"spaces": "always", "legacy": False, **LLAMA},
    "llama-no-space": {"spaces": "prepend", "add_prefix_space": False, **LLAMA},
    "llama-no-bos": {"add_bos_token": False, **LLAMA},
    "swallowing": {
        "added_tokens_decoder": {
            "370": {"content": END, "special": True, "rstrip": True, "normalized": False}
        }
    },
}
# The files that are taken from GPT-2, the settings, and the model's type.
BYTE_LEVEL = {
    "gpt2": (["tokenizer.json"], {}, "gpt2"),
    "gpt2-space": (["tokenizer.json"], {"add_prefix_space": True}, "gpt2"),
    "gpt2-merges": (["vocab.json", "merges.txt"], {"add_bos_token": True}, "gpt2"),
    "neox": (["tokenizer.json"], {"tokenizer_class": "GPTNeoXTokenizer"}, "gpt2"),
    "qwen-merges": (["vocab.json", "merges.txt"], {"tokenizer_class": "Qwen2Tokenizer"}, "llama"),
    "qwen": (["tokenizer.json"], {"tokenizer_class": "Qwen2Tokenizer"}, "llama"),
    "misnamed": (["tokenizer.json"], {"eos_token": "<|endoftext|>", **LLAMA}, "llama"),
}


def write_byte_level(folder, files, settings, family):
    write = tiny_models.write_gpt2 if family == "gpt2" else tiny_models.write_llama
    write(folder, tokenizer=False, vocab_size=50257, bos_token_id=50256, eos_token_id=0)
    for name in files:
        shutil.copy(hf_hub_download("openai-community/gpt2", name), folder / name)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(tiny.template(closing="{{ eos_token }}"))
    return folder


@pytest.fixture(scope="module", params=[*SENTENCEPIECE, *BYTE_LEVEL, "smollm2"])
def pair(request, twins, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    if name == "smollm2":
        # Its declared class makes transformers drop the rule for digits that it was trained with.
        yield twins(name).ours, PreTrainedTokenizerFast.from_pretrained(twins(name).source)
        return
    if name in SENTENCEPIECE:
        tiny.write(folder, **SENTENCEPIECE[name])
    else:
        write_byte_level(folder, *BYTE_LEVEL[name])
    with kvfork.load(folder, threads=1) as model:
        yield model, AutoTokenizer.from_pretrained(folder)


def texts(count, bits=BITS):
    draw = random.Random(count)
    return ["".join(draw.choices(bits, k=draw.randrange(1, 30))) for _ in range(count)]


def their_chat(tokenizer, messages, **arguments):
    opens = not arguments.get("continue_final_message")
    return tokenizer.apply_chat_template(messages, add_generation_prompt=opens, **arguments)[
        "input_ids"
    ]


def assert_same_chat(folder, messages, **arguments):
    """Returns the chat's text."""
    with kvfork.load(folder, threads=1) as model:
        ids = model.tokenize_chat(messages, template_args=arguments)
        assert ids == their_chat(AutoTokenizer.from_pretrained(folder), messages, **arguments)
        return model.detokenize(ids)


def test_random_texts(pair):
    model, tokenizer = pair
    for text in texts(200):
        ids = tokenizer(text).input_ids
        assert model.tokenize(text) == ids, text
        assert model.detokenize(ids) == tokenizer.decode(ids), text
    for text in texts(100, BITS + MARKERS):
        assert model.tokenize(text, special_tokens=True) == tokenizer(text).input_ids, text


def test_neox_drops_the_start_token_of_its_file(tmp_path):
    tiny_models.write_llama(tmp_path)
    tiny_models.edit_json(tmp_path / "tokenizer_config.json", tokenizer_class="GPTNeoXTokenizer")
    with kvfork.load(tmp_path) as model:
        assert model.tokenize("the") == AutoTokenizer.from_pretrained(tmp_path)("the").input_ids


@pytest.mark.parametrize("declared", [None, "GPT2Tokenizer", "Qwen2Tokenizer"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_familys_tokenizer_class(tmp_path, family, declared):
    """The classes differ in NFC, in an opening space and in whether a mark is part of a word."""
    backend = Backend(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)
    text, alphabet = "cafe\u0301 हिन्दी", pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<|endoftext|>"], initial_alphabet=alphabet)
    backend.train_from_iterator(text.split(), trainer)
    backend.pre_tokenizer.use_regex = True  # Only now, so that some merges reach across marks.
    backend.save(str(tmp_path / "tokenizer.json"))
    config = {"model_type": family}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": declared}))
    ours = Tokenizer(TokenizerFiles(tmp_path))
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    assert ours.encode([text], at_start=True) == theirs(text).input_ids
    assert ours.named_ids.get("eos_token") == theirs.eos_token_id


@pytest.mark.parametrize("family", ["gemma2", "gemma3", "gemma3_text"])
def test_gemmas_tokens_need_no_naming(tmp_path, family):
    Backend(models.BPE({"a": 0}, [])).save(str(tmp_path / "tokenizer.json"))
    config = {"model_type": family}
    (tmp_path / "config.json").write_text(json.dumps(config))
    expected = AutoTokenizer.from_pretrained(tmp_path).special_tokens_map
    assert TokenizerFiles(tmp_path).named_tokens() == expected


def test_random_seams(pair):
    model, tokenizer = pair
    for number, text in enumerate(texts(20)):
        cut = random.Random(number).randrange(1, len(text) + 1)
        whole = model.prefix(text[cut:], prefix=model.prefix(text[:cut]))
        assert whole.token_ids == tokenizer(text).input_ids, (text, cut)


def test_random_chats(pair):
    model, tokenizer = pair
    said = texts(120)
    for turns in zip(said[::3], said[1::3], said[2::3], strict=True):
        roles = ["user", "assistant", "user"]
        messages = [{"role": r, "content": c} for r, c in zip(roles, turns, strict=True)]
        assert model.tokenize_chat(messages) == their_chat(tokenizer, messages), turns
        begun = {"continue_final_message": True}
        expected = their_chat(tokenizer, messages[:2], **begun)
        assert model.tokenize_chat(messages[:2], template_args=begun) == expected, turns


def test_the_tokenizers_end_token_ends_a_row(pair):
    model, tokenizer = pair
    result = model.chat(HI, logit_bias={tokenizer.eos_token_id: 100})
    assert (result.token_ids, result.finish_reason) == ([tokenizer.eos_token_id], "stop")


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("gpt2-space", "Owls hunt", [11960, 7278, 12601]),
        ("gpt2-merges", "Rain fell", [50256, 31443, 3214]),
    ],
)
def test_gpt2s_settings(tmp_path, name, text, ids):
    with kvfork.load(write_byte_level(tmp_path, *BYTE_LEVEL[name])) as model:
        assert model.tokenize(text) == ids


@pytest.mark.parametrize(("legacy", "hi"), [(False, "Hi"), (True, " Hi")])
def test_legacy_puts_a_space_after_a_special_token(tmp_path, legacy, hi):
    tiny.write(tmp_path, spaces="prepend", legacy=legacy, **LLAMA)
    assert assert_same_chat(tmp_path, HI).startswith(f"{USER}{hi}{END}")


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("content", ["m.content.split('</think>')[-1]", "m.content"])
def test_earlier_reasoning(tmp_path, special, content):
    tiny.write(tmp_path, special=special, chat=tiny.template(content))
    reply = {"role": "assistant", "content": "<think>Hm</think>Yes"}
    text = assert_same_chat(tmp_path, [*HI, reply, {"role": "user", "content": "Why?"}])
    assert ("Hm" in text) == (content == "m.content")


def test_reasoning_under_another_name_and_keys_that_are_none(tmp_path):
    tiny.write(tmp_path, chat=tiny.template("m.reasoning_content ~ m.content ~ ('name' in m)"))
    reply = {"role": "assistant", "content": "Yes", "reasoning": "Hm", "name": None}
    assert "HmYesFalse" in assert_same_chat(tmp_path, [*HI, reply])


@pytest.mark.parametrize("begun", [False, True])
def test_a_template_that_reads_parts_gets_them(tmp_path, begun):
    joined = "m.content if m.content is string else m.content | map(attribute='text') | join('\n')"
    tiny.write(tmp_path, chat=tiny.template(joined))
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    messages = [*HI, {"role": "assistant", "content": parts}]
    assert "one\ntwo" in assert_same_chat(tmp_path, messages, continue_final_message=begun)


def test_parts_reach_a_template_that_leaves_some_messages_out(tmp_path):
    tiny.write(tmp_path, chat=tiny.template("m.content | join('\n', 'text') if loop.last else ''"))
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    assert "one\ntwo" in assert_same_chat(tmp_path, [{"role": "user", "content": parts}] * 2)


def test_a_tools_result_may_be_data(tmp_path):
    tiny.write(tmp_path, chat=tiny.template("m.content | tojson"))
    assert "grams" in assert_same_chat(tmp_path, [*HI, {"role": "tool", "content": {"grams": 5}}])


def test_a_begun_reply_is_trimmed_if_the_template_trims(tmp_path):
    tiny.write(tmp_path, chat=tiny.template("m.content | trim"))
    messages = [*HI, {"role": "assistant", "content": "It is "}]
    assert assert_same_chat(tmp_path, messages, continue_final_message=True).endswith("It is")


def test_named_templates(tmp_path):
    more = tiny.write(tmp_path) / "additional_chat_templates"
    more.mkdir()
    (more / "tool_use.jinja").write_text("{{ tools | tojson }}" + tiny.template())
    (more / "rag.jinja").write_text("Sources" + tiny.template())
    assert "weigh" in assert_same_chat(tmp_path, HI, tools=TOOLS)
    assert "Sources" in assert_same_chat(tmp_path, HI, chat_template="rag")
    assert assert_same_chat(tmp_path, HI).startswith(USER)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("eot_token", {"extra_special_tokens": {"eot_token": END}}),
        ("eot_token", {"model_specific_special_tokens": {"eot_token": END}}),
        ("eot_token", {"eot_token": END}),
        ("mask_token", {"mask_token": {"__type": "AddedToken", "content": END}}),
    ],
)
def test_a_template_sees_every_named_token(tmp_path, name, settings):
    tiny.write(tmp_path, chat=tiny.template(closing=f"{{{{ {name} }}}}"), **settings)
    assert f"Hi{END}" in assert_same_chat(tmp_path, HI)


def test_an_adapters_tokenizer_files_win(tmp_path):
    base, adapter = tiny.write(tmp_path / "base", spaces="prepend"), tmp_path / "lora"
    lora = LoraConfig(r=2, target_modules=["q_proj"])
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora).save_pretrained(adapter)
    (adapter / "chat_template.jinja").write_text("Q:{{ messages[0].content }}\nA:")
    with kvfork.load(base, adapter=adapter) as model:
        assert model.detokenize(model.tokenize_chat(HI)) == "Q:Hi\nA:"

    tuned = tiny.write(tmp_path / "tuned", eos_token=END, chat=tiny.template("'Q:' ~ m.content"))
    AutoTokenizer.from_pretrained(tuned).save_pretrained(adapter)
    theirs = AutoTokenizer.from_pretrained(adapter)
    with kvfork.load(base, adapter=adapter) as model:
        assert model.tokenize_chat(HI) == their_chat(theirs, HI)
        assert model.chat(HI, logit_bias={theirs.eos_token_id: 100}).finish_reason == "stop"
