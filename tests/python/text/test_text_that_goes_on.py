"""Text that goes on from something never gains a space, in any call or with any tokenizer."""

import random

import pytest
import tiny_models
import tiny_sentencepiece as tiny
from support import BRIEF, reference_tokenizer

import kvfork


@pytest.fixture(scope="module", params=["prepend", "always", "first", "byte-level"])
def spaced(request, tmp_path_factory):
    """A model whose tokenizer opens a text with a space, and its folder."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "byte-level":
        tiny_models.write_gpt2(folder)
        tiny_models.edit_json(folder / "tokenizer_config.json", add_prefix_space=True)
        steps = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": False}
        tiny_models.edit_json(folder / "tokenizer.json", pre_tokenizer=steps)
    else:
        tiny.write(folder, spaces=request.param)
    with kvfork.load(folder, threads=1) as model:
        assert text_of(model, model.tokenize("the", bos=False)) == " the"
        yield model, folder


def text_of(model, ids):
    return b"".join(map(model.token_bytes, ids)).decode()


@pytest.mark.parametrize("text", ["book", " tea", "  é", "\nbook"])
def test_no_call_adds_a_space(spaced, text):
    model, _ = spaced
    ids = model.tokenize("the note")
    assert text_of(model, ids).endswith(" the note")
    for before in ("the note", ids):
        score = model.score(text, context=before, context_separator="")
        assert text_of(model, score.token_ids) == text
        assert (score.offsets[0][0], score.offsets[-1][1]) == (0, len(text))

        held = model.prefix(before)
        longer = model.prefix(text, prefix=held).token_ids
        assert text_of(model, longer) == text_of(model, ids) + text
        assert model.generate(text, prefix=held, **BRIEF) == model.generate(longer, **BRIEF)
        assert text_of(model, model.branch(text, 1, prefix=held).text_token_ids) == text

    tried = model.branch(ids, {len(ids) - 1: [text]})
    assert tried.token_ids == [score.token_ids]


def test_a_word_that_would_merge_is_scored_as_its_own_token(tmp_path):
    with kvfork.load(tiny.write(tmp_path, spaces="prepend")) as model:
        assert tiny.spelled(tmp_path, model.tokenize("the notebook")) == [
            "<s>",
            "▁the",
            "▁notebook",
        ]
        book = model.score("book", context="the note", context_separator="")
        tea = model.score(" tea", context=model.tokenize("the"))
    assert book.merged
    assert tiny.spelled(tmp_path, book.token_ids + tea.token_ids) == ["book", "▁tea"]


def test_any_split_of_a_text_gives_its_tokens(spaced):
    model, folder = spaced
    reference, draw = reference_tokenizer(folder), random.Random(16)
    bits = ["the", " the", " note", "book", " ", "  ", "\n", ",", "é", "東"]
    for _ in range(100):
        text = "".join(draw.choices(bits, k=draw.randrange(1, 40)))
        cut = draw.randrange(len(text) + 1)
        start = model.prefix(text[:cut], bos=True)
        expected = reference.encode(text, add_special_tokens=False).ids
        assert model.prefix(text[cut:], prefix=start).token_ids[1:] == expected, (text, cut)


def test_a_start_token_alone_is_still_the_start(tmp_path):
    with kvfork.load(tiny.write(tmp_path, spaces="prepend")) as model:
        for bos in (True, "</s>"):
            joined = model.prefix("the", prefix=model.prefix("", bos=bos))
            assert joined.token_ids == model.tokenize("the", bos=bos)


def test_a_tokenizer_with_rules_of_its_own_gets_one_opening_space(tmp_path):
    settings = tiny_models.write_llama(tmp_path) / "tokenizer_config.json"
    tiny_models.edit_json(settings, tokenizer_class="GPT2Tokenizer", add_prefix_space=True)
    with kvfork.load(tmp_path) as model:
        ids = model.tokenize("In 1874, owls", bos=False)
        assert text_of(model, ids) == " In 1874, owls"
        assert text_of(model, model.score("ish", context=ids).token_ids) == "ish"


def test_a_tokens_bytes_join_to_the_text(spaced):
    model, _ = spaced
    ids = model.tokenize("🦉 é", bos=False)
    assert b"\xf0" in map(model.token_bytes, ids)
    assert text_of(model, ids) == " 🦉 é"
    with pytest.raises(kvfork.InputError, match="token is -1"):
        model.token_bytes(-1)
