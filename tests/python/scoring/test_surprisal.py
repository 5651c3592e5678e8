"""Word records. tests/oracle holds their figures to transformers'."""

import math

import pytest
import tiny_models
from support import DOC

import kvfork

GARDEN_PATH = "While Ana read the map blew away, didn't it?"


def test_words_are_split_at_whitespace_and_have_their_spans(model):
    texts = [GARDEN_PATH, "", " \n", "  Owls\n\nhunt\u00a0한국 🙂\t"]
    records = model.surprisal(texts)
    expected = [(row, i, w) for row, text in enumerate(texts) for i, w in enumerate(text.split())]
    assert [(r["row"], r["word_index"], r["word"]) for r in records] == expected
    for record in records:
        assert texts[record["row"]][record["start"] : record["end"]] == record["word"]
        assert record["surprisal"] > 0
        assert 0 < record["corrected"] != record["surprisal"]
        assert 0 < record["entropy"] <= math.log2(model.vocab_size)


def test_the_words_share_out_the_texts_score_in_bits(model):
    text = f"{GARDEN_PATH}\n\n  It did."
    total = math.fsum(record["surprisal"] for record in model.surprisal(text))
    assert total == pytest.approx(-model.score(text, bos=True).logprob / math.log(2), abs=1e-9)


def test_a_word_has_the_same_figures_in_its_text_and_after_it_as_a_context(model):
    names = ["word", "surprisal", "corrected", "entropy"]
    expected = model.surprisal(GARDEN_PATH)[5]
    for context, text in [("While Ana read the map", " blew"), ("While Ana read the map ", "blew")]:
        (record,) = model.surprisal(text, context=context)
        assert [record[name] for name in names] == [expected[name] for name in names]


def test_without_bos_the_first_word_has_nan_and_never_zero(model):
    first, second = model.surprisal("Owls hunt.", bos=False)
    for name in ("surprisal", "corrected", "entropy"):
        assert math.isnan(first[name])
        assert second[name] > 0


def test_a_long_text_goes_in_windows(gpt2):
    with pytest.raises(kvfork.ContextOverflow, match="window="):
        gpt2.surprisal(f"{DOC} {DOC}")
    records = gpt2.surprisal(f"{DOC} {DOC}", window=1024)
    assert [record["word"] for record in records] == DOC.split() * 2
    assert records[: len(DOC.split())] == gpt2.surprisal(DOC)
    assert all(math.isfinite(record["corrected"]) for record in records)


def test_what_has_no_words_or_no_start_is_refused(gpt2, tmp_path):
    with pytest.raises(
        kvfork.InputError, match=r"Row 1: the text is \[1, 2\], but must be a string"
    ):
        gpt2.surprisal(["Owls", [1, 2]])
    folder = tiny_models.write_llama(tmp_path, bos_token_id=None)
    tiny_models.edit_json(folder / "tokenizer.json", post_processor=None)
    tiny_models.edit_json(folder / "tokenizer_config.json", bos_token=None, eos_token=None)
    with kvfork.load(folder) as model, pytest.raises(kvfork.InputError, match="pass bos=False"):
        model.surprisal("Owls")
