"""json_schema and regex. A random model knows no JSON, so whatever is valid is the masks' doing."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
import tiny_models
from support import BRIEF, DOC, QUESTION, bits

import kvfork
from kvfork._document.layout import stops_of

RECORD = {
    "type": "object",
    "properties": {
        "név": {"type": "string", "maxLength": 6},
        "age": {"type": "integer", "minimum": -5, "maximum": 120},
        "tags": {"type": "array", "items": {"enum": ["a", "b\n", None, 1.5]}, "maxItems": 3},
        "code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]$"},
    },
    "required": ["név", "age"],
    "additionalProperties": False,
}
TREE = {"anyOf": [{"type": "boolean"}, {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}]}
SAMPLED = {"temperature": 1.0, "seed": 1, "max_new_tokens": 200}


@pytest.mark.parametrize("schema", [RECORD, TREE, {"type": "number", "minimum": 0, "maximum": 1}])
def test_what_ends_with_stop_is_valid_json(model, schema):
    samples = model.generate("Data:", json_schema=schema, n=16, **SAMPLED)
    stopped = [sample.text for sample in samples if sample.finish_reason == "stop"]
    assert len(stopped) >= 8
    assert len(set(stopped)) > 1
    for text in stopped:
        jsonschema.validate(json.loads(text), schema)


@pytest.mark.parametrize("regex", [r" (yes|no)", r"[0-9]{1,3}(\.[0-9]{1,3}){3}", r"[é語🙂]{2,4}\n"])
def test_a_regex_matches_the_whole_text(model, regex):
    for sample in model.generate("So", regex=regex, n=8, **SAMPLED):
        assert sample.finish_reason == "stop"
        assert re.fullmatch(regex, sample.text)


def test_text_that_spells_a_special_token_stays_text(llama):
    text = f"{tiny_models.END_OF_TURN}a{tiny_models.BOS}"
    result = llama.generate("So", json_schema={"const": text})
    assert (json.loads(result.text), result.finish_reason) == (text, "stop")


def test_chat_and_ask_take_a_grammar_and_a_plain_form_does_not_cut_it(gpt2, llama):
    assert llama.chat([{"role": "user", "content": "Hi"}], regex=" ok").text == " ok"
    document = gpt2.read(DOC)
    (stop, *_) = stops_of(gpt2._engine)
    assert document.ask(QUESTION, regex=f"a{stop}b").text == f"a{stop}b"


def test_a_row_has_the_same_bits_alone_in_a_batch_in_a_stream_and_on_threads(llama, llama_folder):
    prompts = [tiny_models.prose(20 + 10 * i, i) for i in range(6)]
    grammars = {"json_schema": [RECORD, None, None] * 2, "regex": [None, "[a-z ]{30}", None] * 2}
    settings = SAMPLED | {"max_new_tokens": 40}

    def alone(i):
        own = {name: column[i] for name, column in grammars.items()}
        return llama.generate(prompts[i], **own, **settings)

    expected = [alone(i) for i in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(alone, range(6))) == expected
    with llama.prefix([1]) as token:
        memory = 256 * token.nbytes
    with kvfork.load(llama_folder, threads=1, memory=memory) as cramped:
        assert cramped.generate(prompts, **grammars, **settings) == expected

    deltas = list(llama.generate(prompts[0], json_schema=RECORD, stream=True, **settings))
    assert "".join(delta.text for delta in deltas) == expected[0].text
    assert [p for delta in deltas for p in delta.logprobs] == expected[0].logprobs


def test_logprobs_are_those_of_the_raw_distribution(llama):
    prompt = llama.tokenize("Data:")
    result = llama.generate(prompt, json_schema=RECORD, **SAMPLED)
    assert bits(llama.score([result.token_ids], context=[prompt])[0]) == bits(result)


def test_an_end_token_is_drawn_only_where_the_text_is_valid(llama):
    for end in llama.info().end_token_ids:
        eager = {"regex": "[0-9]{3,9}", "logit_bias": {end: 100}}
        result = llama.generate("n", **eager)
        assert (len(result.text), result.token_ids[-1], result.finish_reason) == (3, end, "stop")
    assert len(llama.generate("n", min_new_tokens=5, **eager).token_ids) == 6
    for settings in ({"ignore_eos": True}, {"min_new_tokens": 50}):
        result = llama.generate("n", **eager, **settings)
        assert (len(result.text), result.finish_reason) == (9, "stop")
        assert end not in result.token_ids


def test_the_limit_gives_length_unless_the_text_is_complete(llama):
    cut, whole = llama.generate(["n", "n"], regex="[#%]{3}", max_new_tokens=[2, 3])
    assert (cut.finish_reason, whole.finish_reason) == ("length", "stop")


def test_a_model_with_no_end_token_and_a_padded_vocabulary(tmp_path):
    folder = tiny_models.write_gpt2(tmp_path / "model", eos_token_id=None, vocab_size=512)
    tiny_models.edit_json(folder / "tokenizer_config.json", eos_token=None)
    with kvfork.load(folder) as model:
        assert model.info().end_token_ids == []
        textless = {
            i: 100 for i in range(512) if not model.detokenize([i], skip_special_tokens=True)
        }
        result = model.generate("n", regex=".{60}", logit_bias=textless, **SAMPLED)
        assert (len(result.text), result.finish_reason) == (60, "stop")
        assert len(textless) > 30
        assert textless.keys().isdisjoint(result.token_ids)


def test_whitespace_cannot_run_for_ever(llama):
    blank = {i: 100 for i in range(llama.vocab_size) if llama.detokenize([i]).isspace()}
    pair = {"type": "array", "items": {"type": "null"}, "minItems": 2, "maxItems": 2}
    result = llama.generate("n", json_schema=pair, logit_bias=blank, **SAMPLED)
    assert json.loads(result.text) == [None, None]


def test_an_unread_stream_holds_up_nobody(llama):
    expected = llama.generate("n", regex="[0-9]{9}")
    stream = llama.generate("n", regex="[0-9]{9}", stream=True)
    assert len(llama.generate(DOC, **BRIEF).token_ids) == 8
    assert list(stream)[-1].result == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"regex": "(a"}, "regex is unusable: unclosed group"),
        ({"regex": "(?<=a)b"}, "look-around"),
        ({"regex": ""}, "only the empty text"),
        ({"regex": r"[^\s\S]"}, "no token"),
        ({"regex": 5}, "must be a string"),
        ({"json_schema": '{"type": "null"}'}, "must be a dict"),
        ({"json_schema": {"type": "strng"}}, "strng"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {"$ref": "other.json"}}, "other.json"),
        ({"json_schema": {"const": {1, 2}}}, "not JSON"),
        ({"json_schema": {"const": "\ud800"}}, "json_schema is unusable"),
        ({"json_schema": {"x-guidance": {"lenient": True}}}, "x-guidance"),
        ({"json_schema": {}, "regex": "a"}, "one of the two"),
        ({"json_schema": {}, "stop": "}"}, "leave stop out"),
    ],
)
def test_a_bad_grammar_is_refused_before_any_work(llama, settings, words):
    with pytest.raises(kvfork.InputError, match=words):
        llama.generate(["a", "b"], errors="return", **settings)
    assert llama.stats().computed_tokens == 0


def test_a_row_whose_grammar_fails_does_so_alone(llama):
    bad, banned, good = llama.generate(
        ["a"] * 3, regex=["(", "xy", "xy"], allow=[None, [0], None], errors="return"
    )
    assert "unclosed group" in str(bad.error)
    assert "ban every token" in str(banned.error)
    assert good.text == "xy"


def test_a_matcher_that_fails_midway_is_an_error_not_a_stop(llama, monkeypatch):
    import llguidance

    limits = llguidance.LLParserLimits(max_lexer_states=40, verbose_errors=False)
    monkeypatch.setattr(llguidance, "LLParserLimits", lambda **_: limits)
    result = llama.generate("n", regex="[#%]{100}", errors="return")
    assert result.token_ids
    assert result.finish_reason == "error"
    assert "regex is unusable" in str(result.error)


def test_a_missing_package_is_named(llama, monkeypatch):
    monkeypatch.setitem(sys.modules, "llguidance", None)
    with pytest.raises(kvfork.InputError, match=re.escape('pip install "kvfork[constrained]"')):
        llama.generate("a", regex="a")
