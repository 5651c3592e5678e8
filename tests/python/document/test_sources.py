"""A source is the document's own text, and an answer may be begun for the model."""

import pytest
from sample_files import write_pdf
from support import BRIEF, QUESTION, bits

import kvfork
from kvfork._document.excerpt import Excerpt
from kvfork._document.sources import sources_of
from kvfork._prefix.origin import DocumentSource

LEASE = (
    "🙂 Ada rents the mill. Bo repairs its roof. Owls live in the barn.\n\n"
    "The fee is 40 crowns. It rises each spring. The deposit is 900 crowns.\n\n"
    "The fee for the barn is nothing."
)


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("Who is repairing roofs?", "", ["Bo repairs its roof."]),
        ("How much?", "900", ["The deposit is 900 crowns."]),
        ("Who rents, who repairs?", "", ["🙂 Ada rents the mill. Bo repairs its roof."]),
        ("Owls, 40?", "", ["Owls live in the barn.", "The fee is 40 crowns."]),
        ("Why?", "Because.", []),
    ],
)
def test_the_sentences_that_match_are_found(question, answer, expected):
    excerpt = Excerpt(None, DocumentSource(LEASE), (0, len(LEASE)))
    found = sources_of(excerpt, question, answer, 3)
    assert sorted(source.text for source in found) == expected
    assert all(source.text == LEASE[source.start : source.end] for source in found)


def test_a_file_keeps_its_name_and_pages_through_saving(model, tmp_path):
    write_pdf(tmp_path / "a.pdf", ["Owls hunt at night.", "A zebra grazes.", "Tea is served."])
    document = model.read(tmp_path / "a.pdf")
    answer = document.ask("Zebras grazing?", sources=1, **BRIEF)
    (source,) = answer.sources
    assert (source.document, source.page, source.text) == ("a.pdf", 2, "A zebra grazes.")
    assert bits(answer) == bits(model.read(document.text).ask("Zebras grazing?", **BRIEF))

    document.save(tmp_path / "a.kvf")
    *_, last = model.load_document(tmp_path / "a.kvf").ask(
        "Zebras grazing?", sources=1, stream=True, **BRIEF
    )
    assert last.result == answer


def test_an_answer_goes_on_from_its_start(model):
    document, start = model.read(LEASE), "The fee is"
    gap = "" if model.has_chat_template else " "
    ids = document.tokenize(QUESTION) + model.tokenize(gap + start, bos=False)
    expected = model.generate(ids, **BRIEF)
    begun, spaced, plain = document.ask(
        [QUESTION] * 3, answer_start=[start, f"{start} ", None], **BRIEF
    )
    assert (begun.text, bits(begun)) == (start + expected.text, bits(expected))
    assert (spaced, plain) == (begun, document.ask(QUESTION, **BRIEF))
    deltas = document.ask(QUESTION, answer_start=start, stream=True, **BRIEF)
    assert "".join(delta.text for delta in deltas) == begun.text

    typed = document.ask(QUESTION, answer_start=start, json_schema={"enum": [4, 5]})
    assert (typed.text in ("4", "5"), typed.prompt_tokens) == (True, len(ids))


def test_token_ids_have_no_sources(gpt2):
    with pytest.raises(kvfork.InputError, match="the document is token ids"):
        gpt2.read([1, 2, 3]).ask(QUESTION, sources=1)
