"""Past each of the library's limits comes a quick refusal, and docs/limits.md states them all."""

import json
import os
import re
import shutil
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pytest
import tiny_models
from support import outcomes_under_caps

import kvfork
from kvfork import _native
from kvfork._files import limits as file_limits
from kvfork._input import limits
from kvfork.cli import limits as command_limits
from kvfork.server import limits as server_limits

PAGE = Path(__file__).parents[3] / "docs" / "limits.md"
CHAT = [{"role": "user", "content": "Hi"}]
VAST = 49_000_000  # Characters. Tokenising them takes several times the cap on memory.


def nested(depth, width=1):
    value = {}
    for _ in range(depth - 1):
        value = dict.fromkeys(["items", "not"][:width], value)
    return value


def circular():
    value = {}
    value["items"] = value
    return value


def vast():
    return "tea " * (VAST // 4)


def references(count, schema_of):
    """Each definition is made of the next."""
    parts = {f"d{i}": schema_of({"$ref": f"#/$defs/d{i + 1}"}) for i in range(count)}
    return {"$ref": "#/$defs/d0", "$defs": parts | {f"d{count}": {"type": "null"}}}


def constrained(model, **grammar):
    return model.generate("Go", max_new_tokens=2, **grammar)


DEEP = "InputError: .*nested more than 128 deep"
OVERFLOW = r"ContextOverflow: .*49,0[\d,]+ characters.*4096"
UNUSABLE = "InputError: (regex|json_schema) "

CALLS = {
    "a string": (lambda m: m.tokenize("a" * 50_000_001), "InputError: .*may have 50,000,000"),
    "a vast prompt": (lambda m: m.generate(vast()), OVERFLOW),
    "a vast prefix": (lambda m: m.prefix(vast()), OVERFLOW),
    "a vast document": (lambda m: m.read(vast()), OVERFLOW),
    "a vast question": (lambda m: m.read("Hi").ask(vast()), OVERFLOW),
    "a vast option": (lambda m: m.read("Hi").choose("Why?", [vast()]), OVERFLOW),
    "a vast text to score": (lambda m: m.score(vast()), OVERFLOW),
    "a vast context": (lambda m: m.score("a", context=vast()), OVERFLOW),
    "a vast text of words": (lambda m: m.surprisal(vast() + "a"), OVERFLOW),
    "a vast text to branch": (lambda m: m.branch(vast(), 1), OVERFLOW),
    "a vast text in windows": (
        lambda m: m.score(vast(), window=64),
        "OutOfMemory: the tokens of 49,000,000 characters.*split the text",
    ),
    "messages": (lambda m: m.chat(CHAT * 10_001), "InputError: .*10,001 messages.*10,000"),
    "a deep message": (lambda m: m.chat([CHAT[0] | {"a": nested(5000)}]), DEEP),
    "deep variables": (lambda m: m.chat(CHAT, template_args=nested(129)), DEEP),
    "circular variables": (lambda m: m.read("Hi", template_args=circular()), DEEP),
    "doubling variables": (
        lambda m: m.chat(CHAT, template_args=nested(100, 2)),
        "InputError: .*more than 1,000,000 values",
    ),
    "stops": (lambda m: m.generate("a", stop=["b"] * 1025), "InputError: stop has 1,025 .*1,024"),
    "a stop": (lambda m: m.generate("a", stop="b" * 4097), "InputError: stop has 4,097 .*4,096"),
    "n": (lambda m: m.generate("a", n=65_537), "InputError: n is 65537.*65536"),
    "a vast number": (
        lambda m: m.generate("a", seed=10**5000),
        "InputError: seed is .*, but must be",
    ),
    "rows times n": (
        lambda m: m.generate(["a"] * 1000, n=65_536),
        "OutOfMemory: 65,536,000 samples.*lower n",
    ),
    "a prompt times n": (
        lambda m: m.generate([7] * 4000, n=65_536),
        "OutOfMemory: the samples' prompts.*lower n",
    ),
    "alternatives": (
        lambda m: m.score([[7] * 4000] * 100, top_logprobs=m.vocab_size),
        "OutOfMemory: Row .*lower top_logprobs",
    ),
    "windows": (
        lambda m: m.score([7] * 1_000_000, window=4096, stride=1),
        "OutOfMemory: the tokens of 995,905 windows.*raise stride",
    ),
    "a long regex": (
        lambda m: constrained(m, regex="a" * 1_000_001),
        "InputError: regex has 1,000,001 characters",
    ),
    "a deep regex": (lambda m: constrained(m, regex="(" * 100_000 + "a" + ")" * 100_000), UNUSABLE),
    "a long schema": (
        lambda m: constrained(m, json_schema={"const": "a" * 1_000_000}),
        "InputError: json_schema has 1,000,013 characters",
    ),
    "a deep schema": (lambda m: constrained(m, json_schema=nested(129)), DEEP),
    "a circular schema": (lambda m: constrained(m, json_schema=circular()), DEEP),
    "Unicode classes": (
        lambda m: constrained(m, regex=r"\w" * 400_000),
        "InputError: regex has 400,000 classes",
    ),
    "ranges in either case": (
        lambda m: constrained(m, regex="(?i)" + "[ -\U0010ffff]" * 100_000),
        "InputError: regex has 100,000 brackets",
    ),
    "required properties": (
        lambda m: constrained(m, json_schema={"required": [f"p{i}" for i in range(80_000)]}),
        "InputError: json_schema has 80,000 required",
    ),
    "a chain of references": (
        lambda m: constrained(m, json_schema=references(20_000, lambda to: to)),
        "InputError: json_schema has 60,001 levels",
    ),
    "a chain that is allowed, but would overflow the usual stack": (
        lambda m: constrained(m, json_schema=references(8000, lambda to: to)),
        "no error",
    ),
    "doubling references": (
        lambda m: constrained(
            m, json_schema=references(60, lambda to: {"allOf": [to, {"anyOf": [to, to]}]})
        ),
        UNUSABLE,
    ),
}


def sparse(size):
    def write(path):
        with path.open("wb") as file:
            file.truncate(size)

    return write


def holding(text):
    return lambda path: path.write_text(text)


def without_its_merged_tokens(path):
    """The tokenizers package panics at this, where it raises at most faults."""
    model = {"type": "BPE", "vocab": {"a": 0, "aa": 1}, "merges": [["a", "a"]]}
    path.write_text(json.dumps({"model": model | {"continuing_subword_prefix": "###"}}))


FILES = {
    "a large tokenizer": ("tokenizer.json", sparse(256_000_001), "256,000,001 bytes"),
    "a deep tokenizer": ("tokenizer.json", holding('{"model":' + "[" * 100_000), "Cannot read"),
    "a panicking tokenizer": ("tokenizer.json", without_its_merged_tokens, "Cannot read"),
    "a tokenizer that cannot spell": (
        "tokenizer.json",
        holding('{"model": {"type": "WordLevel", "vocab": {}, "unk_token": "?"}}'),
        "tokenizer failed",
    ),
    "large settings": ("tokenizer_config.json", sparse(64_000_001), "64,000,001 bytes"),
    "deep settings": ("tokenizer_config.json", holding("[" * 100_000), "recursion"),
    "settings in a pipe": ("tokenizer_config.json", os.mkfifo, "not a regular file"),
    "a large template": ("chat_template.jinja", sparse(64_000_001), "64,000,001 bytes"),
}


def load_spoilt(source, file, spoil):
    folder = Path(shutil.copytree(source, Path(source).with_name("spoilt")))
    try:
        (folder / file).unlink(missing_ok=True)
        spoil(folder / file)
        kvfork.load(folder, threads=1, memory="10MB")
    finally:
        shutil.rmtree(folder)


def capped_calls(folder):
    _native.free_memory = lambda: 1_000_000_000  # As a container's cap would be seen.
    with kvfork.load(folder, threads=1, memory="10MB") as model:
        for name, (call, _) in CALLS.items():
            yield name, partial(call, model)
    for name, (file, spoil, _) in FILES.items():
        yield name, partial(load_spoilt, folder, file, spoil)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tiny_models.write_llama(tmp_path_factory.mktemp("limits") / "model")
    return outcomes_under_caps(__name__, folder)


@pytest.mark.parametrize("name", CALLS)
def test_a_vast_call_ends_cleanly(outcomes, name):
    assert re.match(CALLS[name][1], outcomes[name])


@pytest.mark.parametrize("name", FILES)
def test_a_text_file_of_the_model_past_a_limit_is_refused(outcomes, name):
    assert re.match(f"ModelError: .*{FILES[name][2]}", outcomes[name])


def test_what_is_just_within_the_limits_works(llama):
    stops = [f"{i:04}" * 1024 for i in range(1024)]
    assert llama.chat(CHAT, template_args=nested(128), stop=stops, max_new_tokens=2).token_ids


def test_a_row_whose_alternatives_cannot_fit_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(_native, "free_memory", lambda: 100_000_000)
    with kvfork.load(tiny_models.write_llama(tmp_path, vocab_size=5000)) as model:
        settings = {"top_logprobs": 5000, "max_new_tokens": [2, 4000], "errors": "return"}
        short, long = model.generate([[7], [7]], **settings)
        with pytest.raises(kvfork.InputError, match="top_logprobs"):  # Not that memory is short.
            model.generate([7], top_logprobs=5001, max_new_tokens=4000)
    assert (short.error, type(long.error)) == (None, kvfork.OutOfMemory)
    assert "20,000,000 alternatives" in str(long.error)


def test_a_long_text_of_few_tokens_is_not_taken_for_a_vast_one(tmp_path):
    tiny_models.write_gpt2(tmp_path)
    squeeze = {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "}
    tiny_models.edit_json(tmp_path / "tokenizer.json", normalizer=squeeze)
    with kvfork.load(tmp_path) as model:
        assert model.prefix("Owls" + " " * 1_100_000 + "hunt").token_ids == model.tokenize(
            "Owls hunt"
        )


def constants(module):
    return {name: x for name, x in vars(module).items() if name.isupper() and isinstance(x, int)}


@pytest.mark.parametrize(
    ("headings", "figures"),
    [
        (["Calls", "A model's files"], constants(limits)),
        (["Calls"], {"MAX_CANDIDATE_TOKENS": _native.MAX_CANDIDATE_TOKENS}),
        (["Files"], constants(file_limits)),
        (["Commands"], constants(command_limits)),
        (["The server"], constants(server_limits) | asdict(server_limits.Limits())),
    ],
    ids=["library", "engine", "files", "commands", "server"],
)
def test_the_page_states_the_codes_figures(headings, figures):
    sections = dict(part.split("\n", 1) for part in PAGE.read_text("utf-8").split("\n## ")[1:])
    stated = re.findall(r"\d+(?:,\d{3})*", " ".join(sections[heading] for heading in headings))
    assert figures
    assert {name: x for name, x in figures.items() if f"{x:,}" not in stated} == {}
