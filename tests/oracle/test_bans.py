"""The bans of a model's generation_config.json, against transformers' generate."""

import pytest
import tiny_models
from reference import load_theirs, their_generate
from small_models import VOCAB
from texts import random_ids

import kvfork

# It repeats itself, so that there are guesses to draft.
PROMPT = random_ids(12, seed=3) * 3
FEW = sorted(set(PROMPT))

# Each is made from what the model says without it.
BANS = {
    "suppress": lambda said: {"suppress_tokens": [said[0], 10**6]},
    "suppress-many": lambda said: {"suppress_tokens": [said[0], *range(200, 9000)]},
    "begin": lambda said: {"begin_suppress_tokens": said[:8]},
    "one-token-word": lambda said: {"bad_words_ids": [[said[2]]]},
    "long-word": lambda said: {"bad_words_ids": [said[3:6], [said[9], said[0]]]},
    "word-begun-in-the-prompt": lambda said: {"bad_words_ids": [PROMPT[-8:] + said[:2]]},
    "whole-prompt": lambda said: {"bad_words_ids": [PROMPT + said[:1]]},
    "unigrams": lambda _: {"no_repeat_ngram_size": 1},
}


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
@pytest.mark.parametrize("ban", BANS)
def test_a_ban_holds(tmp_path, ban, file):
    tiny_models.write_llama(tmp_path, tokenizer=False, vocab_size=VOCAB)
    if file == "config.json":
        (tmp_path / "generation_config.json").unlink()
    with kvfork.load(tmp_path) as model:
        said = model.generate(PROMPT, max_new_tokens=40).token_ids
    tiny_models.edit_json(tmp_path / file, **BANS[ban](said))
    expected = their_generate(load_theirs(tmp_path), PROMPT, max_new_tokens=40)
    assert expected != said
    with kvfork.load(tmp_path) as model:
        whole = model.generate(PROMPT, max_new_tokens=40)
        forked = model.generate(PROMPT[-2:], prefix=model.prefix(PROMPT[:-2]), max_new_tokens=40)
    assert whole.token_ids == forked.token_ids == expected


@pytest.mark.parametrize(
    "ban", [{"no_repeat_ngram_size": 4}, {"bad_words_ids": [[i] * 5 for i in FEW]}], ids=min
)
def test_a_ban_holds_on_drafted_tokens(tmp_path, ban):
    tiny_models.write_llama(tmp_path, tokenizer=False, vocab_size=VOCAB)
    bias = {FEW[0]: 30.0}
    settings = {"allow": FEW, "logit_bias": bias, "max_new_tokens": 24}
    with kvfork.load(tmp_path) as model:
        said = model.generate(PROMPT, **settings).token_ids
    tiny_models.edit_json(tmp_path / "generation_config.json", **ban)
    expected = their_generate(
        load_theirs(tmp_path),
        PROMPT,
        prefix_allowed_tokens_fn=lambda *_: FEW,
        sequence_bias={(token,): value for token, value in bias.items()},
        max_new_tokens=24,
    )
    with kvfork.load(tmp_path) as model:
        assert model.generate(PROMPT, **settings).token_ids == expected != said
        assert model.stats().drafted_tokens > 0


def test_an_end_token_is_no_bad_word(tmp_path):
    end = FEW[0]
    tiny_models.write_llama(tmp_path, tokenizer=False, vocab_size=VOCAB)
    rules = {"eos_token_id": end, "bad_words_ids": [[end], FEW[1:2]]}
    tiny_models.edit_json(tmp_path / "generation_config.json", **rules)
    bias = {(end,): 100.0}
    expected = their_generate(load_theirs(tmp_path), PROMPT, sequence_bias=bias, max_new_tokens=3)
    with kvfork.load(tmp_path) as model:
        assert model.generate(PROMPT, logit_bias={end: 100}).token_ids == expected == [end]
