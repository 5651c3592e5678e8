"""What is scored when the caller says nothing of start tokens, separators or ends."""

import math
import unicodedata
import warnings

import pytest
import tiny_models
import tiny_sentencepiece as tiny
from support import DOC
from tiny_models import END_OF_TEXT

import kvfork
from kvfork._text.words import separator_between

FIGURES = ("surprisal", "corrected", "entropy")


def figures(records):
    return [[record[name] for name in FIGURES] for record in records]


def test_a_string_with_nothing_before_it_is_scored_whole(gpt2):
    whole = gpt2.score("Owls hunt.")
    assert whole == gpt2.score("Owls hunt.", bos=True) == gpt2.score("Owls hunt.", context="")
    bits = math.fsum(record["surprisal"] for record in gpt2.surprisal("Owls hunt."))
    assert whole.logprob == pytest.approx(-bits * math.log(2))
    assert not gpt2.score(whole.token_ids).bos
    assert not gpt2.score(" hunt.", context="Owls").bos


def test_the_start_token_parts_documents_and_opens_no_turn(tmp_path):
    tiny.write(tmp_path, bos_token=tiny.USER, eos_token=tiny.END)
    tiny_models.edit_json(tmp_path / "tokenizer.json", post_processor=None)
    with kvfork.load(tmp_path) as model:
        assert tiny.spelled(tmp_path, model.tokenize("the", bos=True)) == ["<s>", "▁the"]


def test_bos_may_be_a_spelling(llama, llama_folder, tmp_path):
    start = llama.tokenize(END_OF_TEXT, special_tokens=True, bos=False)
    ids = llama.tokenize(DOC, bos=False)
    assert llama.tokenize(DOC, bos=END_OF_TEXT) == start + ids
    score = llama.score(DOC, bos=END_OF_TEXT, window=400, stride=400)
    assert score.bos
    assert score.logprobs[:400] == llama.score(ids[:400], context=start).logprobs
    assert score.logprobs[400:] == llama.score(ids[400:], context=start).logprobs
    assert llama.branch("Owls", 1, bos=END_OF_TEXT).text_token_ids[:1] == start

    llama.prefix("Owls", bos=END_OF_TEXT).save(tmp_path / "a.kvf")
    with kvfork.load(llama_folder, dtype="int8") as other:
        assert other.load_prefix(tmp_path / "a.kvf", on_mismatch="recompute").token_ids[:1] == start
    for wrong in ("the", 1):
        with pytest.raises(kvfork.InputError, match="bos is .* spelling of one"):
            llama.score("Owls", bos=wrong)


@pytest.mark.parametrize(
    ("context", "text", "separator"),
    [
        ("She opened the", "door", " "),
        ("It ended.", "“Why?”", " "),
        ("It costs", ".5", " "),
        ("그녀가 문을", "열었다", " "),
        ("He said", "你好", " "),
        ("the ", "door", ""),
        ("the", " door", ""),
        ("", "door", ""),
        ("the door", ", which", ""),
        ("Ann", "'s door", ""),
        ("the door (", "red", ""),
        ('He said "', "Hello", ""),
        ('He said "hi', '"', ""),
        ('He said "hi"', '"Why?"', " "),
        ("a well-", "known", ""),
        ("It costs $", "5", ""),
        ("Je vois l'", "homme", ""),
        ("the dogs'", "bowls", " "),
        ("यह घर है", "।", ""),
        ("老船夫每天", "早上过河", ""),
        ("我用Python", "写", ""),
        ("เขาเปิด", "ประตู", ""),
    ],
)
def test_words_are_parted_as_a_writer_would(context, text, separator):
    assert separator_between(context, text) == separator


def test_surprisal_parts_a_context_from_its_words(model):
    spaced = figures(model.surprisal(" door", context="She opened the"))
    assert figures(model.surprisal("door", context="She opened the")) == spaced
    assert (
        figures(model.surprisal("door", context=model.tokenize("She opened the", bos=True)))
        == spaced
    )
    assert (
        figures(model.surprisal("door", context="She opened the", context_separator="")) != spaced
    )


def test_score_joins_as_given_and_warns_once_where_letters_meet(model):
    with pytest.warns(UserWarning, match="context_separator") as caught:
        glued = model.score(["herself", "himself"], context="Ann can't help")
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        settled = model.score(
            ["herself"] * 3, context="Ann can't help", context_separator=["", " ", ":\n"]
        )
        expected = [
            model.score(" herself", context="Ann can't help"),
            model.score("herself", context="Ann can't help:\n"),
        ]
        model.score("过河", context="早上")
        assert model.score("Owls", context_separator=" ") == model.score("Owls")
    assert [s.logprobs for s in settled] == [s.logprobs for s in (glued[0], *expected)]
    assert settled[1].offsets[-1][1] == len("herself")


@pytest.mark.parametrize("text", ["Un café très serré", "한국 말 é"])
def test_a_composing_normalizer_gives_each_word_its_own_figures(tmp_path, text):
    tiny_models.write_gpt2(tmp_path)
    tiny_models.edit_json(tmp_path / "tokenizer.json", normalizer={"type": "NFC"})
    decomposed = unicodedata.normalize("NFD", text)
    with kvfork.load(tmp_path) as model:
        assert model.tokenize(decomposed) == model.tokenize(text)
        assert figures(model.surprisal(decomposed)) == figures(model.surprisal(text))
        spans = dict.fromkeys(model.score(decomposed).offsets)
    assert "".join(decomposed[start:end] for start, end in spans) == decomposed
    assert not any(unicodedata.combining(decomposed[start]) for start, _ in spans)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("老船夫过河。", "老 船 夫 过 河。"),
        ("他说「用GPT-2吧」 ok", "他 说 「用 GPT-2 吧」 ok"),
        ("เปิด", "เ ปิ ด"),
    ],
)
def test_a_script_without_spaces_is_split_by_character(gpt2, text, words):
    records = gpt2.surprisal(text)
    assert [record["word"] for record in records] == words.split()
    bits = math.fsum(record["surprisal"] for record in records)
    assert -bits * math.log(2) == pytest.approx(gpt2.score(text).logprob)


def test_characters_of_one_token_are_one_word(tmp_path):
    with kvfork.load(tiny.write(tmp_path, words=["每天"])) as model:
        assert [record["word"] for record in model.surprisal("他每天走")] == ["他", "每天", "走"]


@pytest.mark.parametrize(
    ("short", "rest", "spaces_end_it"),
    [("No", " idea", False), ("10", "0", True), ("10", ".5", True)],
)
def test_options_that_start_one_another_are_compared_with_their_ends(
    llama, short, rest, spaces_end_it
):
    document = llama.read("Ada pays.")
    asked, options = document.tokenize("Who sings?"), [short, short + rest]
    firsts = [llama.detokenize([i])[:1] for i in range(llama.vocab_size)]
    ends = {i for i, c in enumerate(firsts) if unicodedata.category(c)[0] == "P" or c in "\r\n"}
    ends |= {i for i, c in enumerate(firsts) if c.isspace() and spaces_end_it}
    ends |= {*llama.info().end_token_ids}

    def probability(texts):
        return sum(math.exp(score.logprob) for score in llama.score(texts, context=asked))

    ids = [llama.tokenize(option, bos=False) for option in options]
    assert ids[1][: len(ids[0])] == ids[0]
    whole = [probability([[*option, end] for end in ends]) for option in ids]
    whole[0] -= probability(ids[1:]) if rest == ".5" else 0
    expected = [math.log(probability(ids[:1]) * part / sum(whole)) for part in whole]

    *shares, other = document.choose("Who sings?", [*options, "Yes"]).logprobs
    assert shares == pytest.approx(expected, abs=1e-4)
    assert [other] == document.choose("Who sings?", ["Yes"]).logprobs


def test_a_base_model_can_choose_the_longer_option(tmp_path):
    with kvfork.load(tiny_models.write_gpt2(tmp_path)) as model:
        asked = model.read("Ada pays.").tokenize("How much?")
        script = [*asked[1:], *model.tokenize(" 100\n")]
    with kvfork.load(tiny_models.write_gpt2(tmp_path, script=script)) as model:
        assert model.read("Ada pays.").choose("How much?", ["10", "100", "1000"]).best == "100"
