"""Strings become the right tokens: BOS once, special tokens only on request, and clean seams."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import tiny_models
from support import AWKWARD, BRIEF, DOC, reference_tokenizer
from tiny_models import BOS, END_OF_TURN, GPT2_END

import kvfork
from kvfork._text.tokenizer import Tokenizer


@pytest.mark.parametrize("name", ["gpt2_folder", "llama_folder", "sentencepiece_folder"])
def test_a_prefix_and_a_prompt_have_the_tokens_of_the_joined_string(name, request):
    folder, draw = request.getfixturevalue(name), random.Random(name)
    reference = reference_tokenizer(folder)
    with kvfork.load(folder, threads=2) as model:
        for _ in range(100):
            texts = [DOC[: draw.randrange(1, 120)], "", ""]
            texts = [text + "".join(draw.choices(AWKWARD, k=draw.randrange(3))) for text in texts]
            prefix = None
            for text in texts:
                prefix = model.prefix(text, prefix=prefix)
            assert prefix.token_ids == reference.encode("".join(texts)).ids, texts


def test_a_token_that_spans_the_seam_is_forked_not_lost(model):
    start, rest = "She opened the note", "book and"
    prefix = model.prefix(start)
    before = prefix.token_ids
    assert model.tokenize(start + rest)[: len(prefix)] != before

    assert model.generate(rest, prefix=prefix, **BRIEF) == model.generate(start + rest, **BRIEF)
    assert prefix.token_ids == before


def test_token_ids_are_joined_as_they_are(llama):
    start, rest = llama.tokenize("She opened the note"), llama.tokenize("book", bos=False)
    expected = llama.generate(start + rest, **BRIEF)
    assert llama.generate(rest, prefix=llama.prefix("She opened the note"), **BRIEF) == expected
    assert llama.generate("book", prefix=llama.prefix(start), **BRIEF) == expected


def test_sentencepiece_text_after_a_special_token_is_not_a_start(sentencepiece_folder):
    reference = reference_tokenizer(sentencepiece_folder)
    with kvfork.load(sentencepiece_folder) as model:
        for text in ["The boat<unk>is green", "The boat  [X]  is green", "[X]The sea"]:
            assert model.tokenize(text, special_tokens=True) == reference.encode(text).ids

        word = reference.encode("the", add_special_tokens=False).ids[0]
        result = model.generate("Say", allow=[word], max_new_tokens=1)
        assert "Say" + result.text == model.detokenize([*model.tokenize("Say")[1:], word])


def test_a_string_gets_bos_once_and_ids_get_none(llama, llama_folder):
    bos, *text = reference_tokenizer(llama_folder).encode("Name a fruit.").ids
    assert llama.detokenize([bos]) == BOS
    assert llama.tokenize("Name a fruit.") == [bos, *text]
    assert llama.tokenize("Name a fruit.", bos=False) == text
    assert llama.tokenize(f"{BOS}Name a fruit.", special_tokens=True) == [bos, *text]
    assert llama.tokenize(text) == text
    assert llama.tokenize(text, bos=True) == llama.tokenize([bos, *text], bos=True) == [bos, *text]


def test_no_bos_follows_a_text_prefix(llama):
    for start in [llama.prefix("Hi. "), llama.prefix("", bos=True)]:
        for text, options in [
            ("Go", {}),
            ("Go", {"bos": True}),
            (f"{BOS}Go", {"special_tokens": True}),
        ]:
            ids = llama.prefix(text, prefix=start, **options).token_ids
            assert llama.detokenize(ids) == llama.detokenize(start.token_ids) + "Go"


def test_gpt2_starts_with_its_end_token_only_on_request(gpt2):
    assert gpt2.detokenize(gpt2.tokenize("Owls")) == "Owls"
    assert gpt2.detokenize(gpt2.tokenize("Owls", bos=True)) == f"{GPT2_END}Owls"
    assert gpt2.generate("", bos=True, **BRIEF).prompt_tokens == 1
    with pytest.raises(kvfork.InputError, match="BOS goes before the prefix"):
        gpt2.generate(" hunt", prefix=gpt2.prefix("Owls"), bos=True)


def test_a_spelled_special_token_stays_text_unless_asked_for(llama, llama_folder):
    end, text = reference_tokenizer(llama_folder).token_to_id(END_OF_TURN), f"Yes{END_OF_TURN} no"
    as_text, as_token = llama.tokenize(text), llama.tokenize(text, special_tokens=True)
    assert end not in as_text
    assert end in as_token
    assert llama.detokenize(as_text, skip_special_tokens=True) == text
    assert llama.generate(text, **BRIEF) == llama.generate(as_text, **BRIEF)
    assert llama.generate(text, special_tokens=True, **BRIEF) == llama.generate(as_token, **BRIEF)


def test_truncation_and_padding_left_in_the_tokenizer_are_off(tmp_path):
    folder = tiny_models.write_gpt2(tmp_path)
    reference = reference_tokenizer(folder)
    expected = [reference.encode(text).ids for text in (DOC, "Why")]
    reference.enable_truncation(16)
    reference.enable_padding(length=16)
    reference.save(str(folder / "tokenizer.json"))
    with kvfork.load(folder) as model:
        assert [model.tokenize(DOC), model.tokenize("Why")] == expected


def test_vocab_and_merges_serve_without_tokenizer_json(tmp_path):
    folder = tiny_models.write_gpt2(tmp_path)
    text = f"{DOC} naïve 🙂{GPT2_END}"
    expected = reference_tokenizer(folder).encode(text).ids
    saved = json.loads((folder / "tokenizer.json").read_text())["model"]
    (folder / "vocab.json").write_text(json.dumps(saved["vocab"] | {GPT2_END: expected[-1]}))
    merges = ["#version: 0.2", *map(" ".join, saved["merges"])]
    (folder / "merges.txt").write_text("\n".join(merges), encoding="utf-8")
    (folder / "tokenizer.json").unlink()
    with kvfork.load(folder) as model:
        assert model.tokenize(text, special_tokens=True) == expected
        assert model.detokenize(model.tokenize(text)) == text


def test_a_folder_with_no_tokenizer_works_on_ids(tmp_path, llama):
    with kvfork.load(tiny_models.write_llama(tmp_path, tokenizer=False)) as bare:
        result = bare.read([5, 6, 7]).ask([8, 9], **BRIEF)
        assert result.token_ids == llama.generate([5, 6, 7, 8, 9], **BRIEF).token_ids
        assert result.text == ""
        for call in (lambda: bare.generate("Hi"), lambda: bare.generate([5], stop=".")):
            with pytest.raises(kvfork.InputError, match="no tokenizer.*pass token ids"):
                call()


def test_ids_that_only_pad_the_vocabulary_have_no_text(tmp_path):
    with kvfork.load(tiny_models.write_llama(tmp_path, vocab_size=512)) as model:
        first_unused = reference_tokenizer(tmp_path).get_vocab_size()
        assert model.detokenize([ord("a"), *range(first_unused, 512)]) == "a"
        with pytest.raises(kvfork.InputError, match="512.*0 to 511"):
            model.detokenize([512])


@pytest.mark.parametrize("call", ["tokenize", "prefix", "read"])
@pytest.mark.parametrize("texts", [["Owls", "hunt"], [[5, 6], [7]]])
def test_a_call_that_takes_one_text_says_so_when_given_several(gpt2, call, texts):
    with pytest.raises(kvfork.InputError, match=f"{call} takes one text.*call it for each"):
        getattr(gpt2, call)(texts)


def test_dropout_left_in_the_tokenizer_is_off(gpt2, tmp_path):
    file = tiny_models.write_gpt2(tmp_path) / "tokenizer.json"
    tiny_models.edit_json(file, model=json.loads(file.read_text())["model"] | {"dropout": 0.5})
    with kvfork.load(tmp_path) as model:
        assert model.tokenize(tiny_models.CORPUS) == gpt2.tokenize(tiny_models.CORPUS)


@pytest.mark.parametrize("as_context", [False, True])
def test_one_threads_text_does_not_wait_for_anothers(gpt2, monkeypatch, as_context):
    def call(text):
        return gpt2.score(" at night", context=text) if as_context else gpt2.tokenize(text)

    texts, both_inside, encode = ["Owls", "hunt"], Barrier(2, timeout=30), Tokenizer.encode
    expected = list(map(call, texts))

    def encode_together(*arguments, **keywords):
        both_inside.wait()
        return encode(*arguments, **keywords)

    monkeypatch.setattr(Tokenizer, "encode", encode_together)
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(call, texts)) == expected
