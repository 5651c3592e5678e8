"""Hidden states, the logit lens, ranks and the next token's distribution, against transformers."""

import numpy as np
import pytest
import small_models
import torch
from reference import assert_close, logits
from texts import random_ids

import kvfork

REAL = ["gpt2", "smollm2"]
TEXT = "The keys to the greenhouse were on the table, weren't they?"


def their_states(model, ids):
    return [
        x[0] for x in model(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states
    ]


def assert_states_close(ours, theirs):
    """A residual stream's numbers run to thousands, so the tolerance is for states of size 1."""
    size = theirs.square().mean(-1, keepdim=True).sqrt().clamp(min=1)
    assert_close(ours / size.numpy(), theirs / size)


def lens(model, ids, layer):
    """The model's own norm and head, given that layer's output in place of the last one's."""
    state = their_states(model, ids)[layer][None]
    base = model.base_model
    base = getattr(base, "decoder", base)
    names = ("ln_f", "norm", "final_layer_norm", "embedding_norm", "norm_f")
    norm = next(getattr(base, name) for name in names if hasattr(base, name))
    hook = norm.register_forward_pre_hook(lambda *_: (state,))
    try:
        return logits(model, ids, len(ids)).log_softmax(-1)
    finally:
        hook.remove()


@pytest.mark.parametrize("name", [*REAL, *small_models.CONFIGS])
def test_every_layer_matches(twins, name):
    pair = twins(name)
    texts = [random_ids(length, seed=length) for length in (1, 45, 70 if name in REAL else 600)]
    layers = range(pair.ours.info().layers + 1)
    for ids, ours in zip(texts, pair.ours.hidden(texts, layers=layers), strict=True):
        for layer, theirs in zip(layers, their_states(pair.theirs, ids), strict=True):
            assert_states_close(ours.hidden[layer], theirs)


@pytest.mark.parametrize("name", [*REAL, *(x for x in small_models.CONFIGS if x != "opt-350m")])
def test_the_lens_and_its_ranks_match_after_a_prefix(twins, name):
    pair, ids, start = twins(name), random_ids(80), 37
    with pair.ours.prefix(ids[:start]) as prefix:
        for layer in (0, 1, -2):
            expected = lens(pair.theirs, ids, layer)[start - 1 :]
            chosen = expected[range(len(ids) - start), ids[start:]]
            score = pair.ours.score(ids[start:], prefix=prefix, layer=layer, ranks=True)
            assert_close(score.logprobs, chosen)
            assert_ranks_match(score.ranks, expected[:-1], chosen)
            after = pair.ours.next_logprobs(ids[start:], prefix=prefix, layer=layer)
            assert_close(after, expected[-1:])


def assert_ranks_match(ranks, expected, chosen):
    """Tokens that are within rounding of each other may come in either order."""
    surely_ahead = (expected > chosen[:, None] + 1e-4).sum(-1).numpy()
    perhaps_ahead = (expected > chosen[:, None] - 1e-4).sum(-1).numpy()
    assert np.all((surely_ahead < ranks) & (ranks <= perhaps_ahead))
    assert np.any(surely_ahead + 1 == perhaps_ahead)


@pytest.mark.parametrize("name", REAL)
def test_a_string_is_ranked_and_ended_as_in_transformers(twins, name):
    pair = twins(name)
    start, end = pair.tokenizer.convert_tokens_to_ids("<|endoftext|>"), pair.tokenizer.eos_token_id
    ids = [*pair.tokenizer(TEXT).input_ids, end]
    expected = logits(pair.theirs, [start, *ids[:-1]], len(ids)).log_softmax(-1)
    score = pair.ours.score(TEXT, ranks=True, eos=True)
    assert score.token_ids == ids
    assert score.tokens == [pair.tokenizer.decode([token]) for token in ids]
    assert_close(score.logprobs, chosen := expected[range(len(ids)), ids])
    assert_ranks_match(score.ranks, expected, chosen)


@pytest.mark.parametrize("name", REAL)
def test_words_are_the_means_of_their_tokens(twins, name):
    pair = twins(name)
    states = their_states(pair.theirs, pair.tokenizer(TEXT).input_ids)[6]
    words = TEXT.replace(" ", "\0 ").split("\0")
    parts = states.split([len(pair.tokenizer(word).input_ids) for word in words])
    ours = pair.ours.hidden(TEXT, layers=[6], pooling="word")
    assert ours.words == TEXT.split()
    assert_states_close(ours.hidden[6], torch.stack([part.mean(0) for part in parts]))


def test_a_projected_model_takes_its_lens_through_the_projection(twins):
    pair, ids = twins("opt-350m"), random_ids(20)
    state = pair.theirs.model.decoder.project_out(their_states(pair.theirs, ids)[1])
    expected = pair.theirs.lm_head(state).log_softmax(-1)[range(19), ids[1:]]
    assert_close(pair.ours.score(ids, layer=1).logprobs[1:], expected)


def test_a_bare_model_gives_states_and_refuses_to_predict(tmp_path):
    theirs, ids = small_models.build("llama-untied"), random_ids(20)
    theirs.model.save_pretrained(tmp_path)
    with kvfork.load(tmp_path) as ours:
        assert_states_close(ours.hidden(ids).hidden[-1], their_states(theirs, ids)[-1])
        for predict in (ours.generate, ours.score, ours.next_logprobs, lambda x: ours.branch(x, 1)):
            with pytest.raises(kvfork.ModelError, match="no lm_head"):
                predict(ids)
