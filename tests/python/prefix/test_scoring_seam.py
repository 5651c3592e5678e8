"""The seam between a context and a text, and where the text's tokens lie in it."""

import random

import pytest
from support import DOC, bits, reference_tokenizer
from tiny_models import END_OF_TURN

import kvfork

PARTS = [
    " ",
    "  ",
    "\n",
    "\n\n",
    ".",
    "note",
    "book",
    " tea",
    "s",
    "12",
    "é",
    "日本",
    "🙂",
    "-" * 300,
]


def test_a_space_left_on_the_context_moves_to_the_text(model):
    expected = model.score(" tea", context="We drank some")
    assert len(expected.token_ids) == 1
    moved = [
        model.score("tea", context="We drank some "),
        model.score("tea", prefix=model.prefix("We drank some ")),
        model.score("tea", context=" ", prefix=model.prefix("We drank some")),
        model.score("tea", context="some ", prefix=model.prefix("We drank ")),
    ]
    for score in moved:
        assert (bits(score), score.merged, score.offsets) == (bits(expected), False, [(0, 3)])


def test_a_text_that_would_merge_is_tokenised_alone_and_flagged(model):
    context = "She opened the note"
    ids = model.tokenize(context)
    assert all(model.tokenize(context + text)[: len(ids)] != ids for text in ("book", "s"))
    for lead in [{"context": context}, {"prefix": model.prefix(context)}]:
        scores = model.score(["book", "s", " again"], context_separator="", **lead)
        assert [score.merged for score in scores] == [True, True, False]
        for text, score in zip(["book", "s", " again"], scores, strict=True):
            assert bits(score) == bits(model.score(model.tokenize(text, bos=False), context=ids))


def test_token_ids_take_nothing_from_their_context(model):
    context = model.tokenize("We drank some ")
    expected = model.score([*context, 7]).logprobs[-1:]
    assert model.score([7], context="We drank some ").logprobs == expected
    assert model.score([7], prefix=model.prefix("We drank some ")).logprobs == expected
    assert model.score([7]).offsets is None


@pytest.mark.parametrize("name", ["gpt2_folder", "llama_folder", "sentencepiece_folder"])
def test_a_context_and_a_prefix_follow_the_rule_on_awkward_text(name, request):
    folder, draw = request.getfixturevalue(name), random.Random(name)
    reference = reference_tokenizer(folder)
    with kvfork.load(folder, threads=2) as model:
        for _ in range(80):
            context = DOC[: draw.choice([3, 20, 400])] + "".join(draw.choices(PARTS, k=2))
            text = "".join(draw.choices(PARTS[:-1], k=draw.randint(1, 3)))
            before, whole = (
                reference.encode(context.rstrip()).ids,
                reference.encode(context + text).ids,
            )

            score = model.score(text, context=context, context_separator="")
            assert score.merged == (whole[: len(before)] != before or whole == before)
            if not score.merged:
                assert score.token_ids == whole[len(before) :]
            assert bits(score) == bits(model.score(score.token_ids, context=before))
            assert (score.offsets[0][0], score.offsets[-1][1]) == (0, len(text))
            with model.prefix(context) as prefix:
                assert model.score(text, prefix=prefix, context_separator="") == score
                tried = model.branch(text, {-1: [text], 0: [7]}, prefix=prefix)
                assert tried.text_token_ids == tried.token_ids[0] == score.token_ids


@pytest.mark.parametrize("context", [None, "The sea ", "The sea\n"])
def test_offsets_are_spans_of_the_callers_string(model, context):
    text = "is  cold,\nand the boat is green "
    score = model.score(text, context=context)
    spelled = [model.detokenize([token]) for token in score.token_ids]
    spelled[0] = spelled[0].lstrip()
    assert [text[start:end] for start, end in score.offsets] == spelled


def test_the_tokens_of_one_character_share_its_span(gpt2):
    assert gpt2.score("a🙂b").offsets == [(0, 1), *[(1, 2)] * 4, (2, 3)]


def test_a_spelled_special_token_stays_text_unless_asked_for(llama):
    text = f"a{END_OF_TURN}b"
    assert len(llama.score(text).token_ids) > 3
    asked = llama.score(text, special_tokens=True)
    assert asked.token_ids == llama.tokenize(text, bos=False, special_tokens=True)
    assert [text[start:end] for start, end in asked.offsets] == ["a", END_OF_TURN, "b"]
