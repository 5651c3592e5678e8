"""What the penalties count of a prefix, and of a document."""

import pytest
import tiny_models

TEXT = tiny_models.prose(60)
LONG = {"max_new_tokens": 40, "ignore_eos": True}


@pytest.mark.parametrize(
    "penalty",
    [
        {"repetition_penalty": 1.5},
        {"repetition_penalty": 0.7},
        {"repetition_penalty": 1.5, "temperature": 1, "seed": 1},
        {"presence_penalty": 2},
        {"frequency_penalty": 2},
    ],
)
def test_a_prefix_is_penalised_as_if_it_came_first(gpt2, penalty):
    joined = gpt2.generate(TEXT + " The", **penalty, **LONG)
    with gpt2.prefix(TEXT) as prefix:
        assert gpt2.generate(" The", prefix=prefix, **penalty, **LONG).token_ids == joined.token_ids
    assert joined.token_ids != gpt2.generate(TEXT + " The", **LONG).token_ids


def test_imported_keys_count_only_if_their_tokens_are_known(gpt2):
    ids, settings = list(range(gpt2.vocab_size)), {"repetition_penalty": 1.5, **LONG}
    layers = gpt2.prefix(ids[:300]).past_key_values()
    named, bare = gpt2.import_prefix(layers, token_ids=ids[:300]), gpt2.import_prefix(layers)
    joined = gpt2.generate(ids[:301], **settings).token_ids
    assert gpt2.generate([300], prefix=named, **settings).token_ids == joined
    assert gpt2.generate([300], prefix=bare, **settings).token_ids != joined


def test_a_document_is_not_penalised(gpt2):
    document = gpt2.read(TEXT)
    ids = document.tokenize("Why?")
    quoted = next(i for i in ids if i not in ids[len(document.prefix) :])
    other = next(i for i in range(gpt2.vocab_size) if i not in ids)
    # Biased below zero, a penalised token falls behind one that is not.
    settings = {
        "allow": [quoted, other],
        "logit_bias": {quoted: -50, other: -100},
        "repetition_penalty": 1e6,
        "max_new_tokens": 1,
    }
    assert document.ask("Why?", **settings).token_ids == [quoted]
    assert gpt2.generate(" Why?", prefix=document.prefix, **settings).token_ids == [quoted]
    assert gpt2.generate(ids, **settings).token_ids == [other]


def test_what_goes_on_from_a_document_is_penalised_without_it(gpt2, tmp_path):
    document, settings = gpt2.read(TEXT), {"repetition_penalty": 1.5, **LONG}
    more = list(range(100, 200))
    expected = gpt2.generate([*more, 7], prefix=document.prefix, **settings).token_ids
    gpt2.prefix(more, prefix=document.prefix).save(tmp_path / "longer.kvf")
    longer = gpt2.load_prefix(tmp_path / "longer.kvf")
    assert gpt2.generate([7], prefix=longer, **settings).token_ids == expected
    assert gpt2.generate([*longer.token_ids, 7], **settings).token_ids != expected
