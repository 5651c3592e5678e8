"""The caller's own words and regions."""

import math

import pytest

import kvfork

TEXT = "She opened the notebook and read it again."


def figures(records, name="surprisal"):
    return [record[name] for record in records]


def test_a_texts_own_words_give_its_own_figures(model):
    plain = model.surprisal(TEXT)
    spans = [(record["start"], record["end"]) for record in plain]
    expected = [record | {"splits_token": False} for record in plain]
    assert model.surprisal(words=[TEXT.split()]) == expected
    assert model.surprisal(TEXT, words=TEXT.split()) == expected
    assert model.surprisal(TEXT, spans=spans) == model.surprisal([TEXT], spans=[spans]) == expected


@pytest.mark.parametrize("name", ["surprisal", "corrected"])
@pytest.mark.parametrize("spans", [[(0, 10), (11, 23)], [(0, 11), (11, 24)], [(0, 10), (10, 23)]])
def test_a_region_is_the_sum_of_its_words_wherever_its_spaces_lie(model, spans, name):
    words, regions = figures(model.surprisal(TEXT), name), model.surprisal(TEXT, spans=spans)
    assert figures(regions, name) == pytest.approx([sum(words[:2]), sum(words[2:4])])
    assert not any(figures(regions, "splits_token"))


def test_spans_may_leave_gaps_and_come_in_any_order(model):
    words = figures(model.surprisal(TEXT))
    assert figures(model.surprisal(TEXT, spans=[(28, 32), (4, 10)])) == [words[5], words[1]]


def test_a_token_counts_where_it_starts_and_both_sides_are_flagged(model):
    assert " the" in model.score(TEXT).tokens
    records = model.surprisal(TEXT, spans=[(4, 10), (11, 12), (12, 14), (15, 23)])
    assert figures(records, "splits_token") == [False, True, True, False]
    assert records[1]["surprisal"] == model.surprisal(TEXT)[2]["surprisal"]
    assert math.isnan(records[2]["surprisal"])


def test_words_are_joined_as_a_writer_would_and_kept_as_typed(model):
    words = ["Owls", "(", "01", ")", ",", "", "NA", "do", "n't", "hunt"]
    records = model.surprisal(words=words)
    assert figures(records, "word") == words
    total = math.fsum(x for x in figures(records) if not math.isnan(x))
    assert total == pytest.approx(
        -model.score("Owls (01), NA don't hunt", bos=True).logprob / math.log(2)
    )


def test_a_prefix_is_as_a_context(model):
    with model.prefix("Owls hunt at", bos=True) as prefix:
        assert model.surprisal("night.", prefix=prefix) == model.surprisal(
            "night.", context="Owls hunt at"
        )


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({"spans": [[(0, 3)], [(0, 5), (4, 9)]]}, r"spans \(0, 5\) and \(4, 9\) overlap"),
        ({"spans": [[(0, 3)], [(0, 99)]]}, "span 0 is .* but the text has 42 characters"),
        ({"spans": [[(0, 3)], [(-1, 3)]]}, "span 0 is"),
        ({"spans": [[(0, 3)], [(5, 3)]]}, "span 0 is"),
        ({"spans": [[(0, 3)], [(0.5, 3)]]}, "span 0 is .* a start and an end"),
        ({"words": [TEXT.split(), ["She", "closed"]]}, "word 1 is 'closed', .* has 'opened"),
        ({"words": [TEXT.split(), ["She", "opened"]]}, "they end before 'the notebook"),
        ({"words": [TEXT.split(), [*TEXT.split(), "Why"]]}, "the text ends"),
        ({"words": [TEXT.split(), ["She", math.nan]]}, "word 1 is nan"),
    ],
)
def test_bad_marks_fail_their_own_row(gpt2, marks, message):
    for call in (gpt2.surprisal, gpt2.hidden):
        with pytest.raises(kvfork.InputError, match=f"Row 1: .*{message}"):
            call([TEXT, TEXT], **marks)
    *good, bad = gpt2.surprisal([TEXT, TEXT], **marks, errors="return")
    assert set(figures(good, "error")) == {None}
    assert (bad["row"], type(bad["error"])) == (1, kvfork.InputError)
    assert math.isnan(bad["surprisal"])
