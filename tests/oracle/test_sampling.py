"""Filters, draws and penalties, against transformers' logits processors."""

import pytest
import torch
from reference import logits, their_generate
from texts import random_ids
from transformers import (
    LogitsProcessorList,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

PROMPT = random_ids(60)
GPT2_PROMPT = "After the flood, the people of the town"

# In the order in which generate() applies them.
PROCESSORS = {
    "repetition_penalty": RepetitionPenaltyLogitsProcessor,
    "temperature": TemperatureLogitsWarper,
    "top_k": TopKLogitsWarper,
    "top_p": TopPLogitsWarper,
    "min_p": MinPLogitsWarper,
}


def their_distribution(ids, scores, settings):
    chain = [processor(settings[key]) for key, processor in PROCESSORS.items() if key in settings]
    return LogitsProcessorList(chain)(torch.tensor([ids]), scores[None])[0].double().softmax(-1)


def draw_first_tokens(pair, name, settings, draws):
    """How often kvfork draws each token, and the probability that transformers gives it."""
    ids = pair.tokenizer(GPT2_PROMPT).input_ids if name == "gpt2" else PROMPT
    samples = pair.ours.generate(ids, n=draws, max_new_tokens=1, seed=1, **settings)
    expected = their_distribution(ids, logits(pair.theirs, ids, 1)[0], settings)
    tokens = torch.tensor([sample.token_ids[0] for sample in samples])
    return tokens.bincount(minlength=len(expected)), expected


def assert_fits(counts, probabilities):
    """Pearson's chi-squared test, which a right sampler fails for one seed in 10,000."""
    expected = probabilities * counts.sum()
    assert expected.min() >= 5
    statistic = ((counts - expected) ** 2 / expected).sum()
    freedom = torch.tensor(len(counts) - 1.0, dtype=torch.float64)
    assert torch.special.gammaincc(freedom / 2, statistic / 2) > 1e-4


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.0, "top_k": 12},
        {"temperature": 0.7, "top_p": 0.5},
        {"temperature": 0.8, "min_p": 0.15},
        # Several steps at once, where their order matters.
        {"temperature": 1.6, "top_k": 30, "top_p": 0.7},
        {"temperature": 0.7, "top_k": 40, "top_p": 0.9, "min_p": 0.1},
        {"temperature": 1.0, "top_k": 25, "repetition_penalty": 1.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["llama3.2", "gpt2"])
def test_filters_keep_the_same_tokens_with_the_same_odds(twins, name, settings):
    draws = 2500
    counts, expected = draw_first_tokens(twins(name), name, settings, draws)
    kept = expected > 0
    assert kept.sum() > 1
    assert draws * expected[kept].min() > 12, "a kept token could go undrawn"
    assert counts.nonzero().tolist() == kept.nonzero().tolist()
    assert_fits(counts[kept], expected[kept])


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.3},
        {"temperature": 1.3, "top_p": 0.9},
        {"temperature": 2.0, "top_k": 5000},
        {"temperature": 2.0, "min_p": 0.005},
    ],
    ids=str,
)
def test_draws_from_thousands_of_tokens_fit(twins, settings):
    counts, expected = draw_first_tokens(twins("gpt2"), "gpt2", settings, 2500)
    assert (expected > 0).sum() > 1000
    assert counts[expected == 0].sum() == 0
    # Pooled by rank, which shows a wrong tail, and by id, which shows a wrong slice of vocabulary.
    for order in (expected.argsort(), torch.arange(len(expected))):
        pools = (20 * expected[order].cumsum(0)).long().clamp(max=19).unique(return_inverse=True)[1]
        assert_fits(pools.bincount(counts[order].double()), pools.bincount(expected[order]))


def test_later_steps_draw_from_their_own_distributions(twins):
    pair = twins("llama3.2")
    settings = {"temperature": 0.9, "top_p": 0.8, "repetition_penalty": 1.4}
    samples = pair.ours.generate(
        PROMPT, n=40, max_new_tokens=50, ignore_eos=True, seed=2, **settings
    )
    # The mass below a draw, plus a uniform part of its own, is uniform if the draw is right.
    generator = torch.Generator().manual_seed(0)
    quantiles = []
    for tokens in (sample.token_ids for sample in samples):
        scores = logits(pair.theirs, PROMPT + tokens[:-1], len(tokens))
        for step, token in enumerate(tokens):
            expected = their_distribution(PROMPT + tokens[:step], scores[step], settings)
            assert expected[token] > 0
            below = expected[expected < expected[token]].sum()
            quantiles.append(below + expected[token] * torch.rand((), generator=generator))
    assert_fits(torch.stack(quantiles).histc(10, 0, 1), torch.full((10,), 0.1))


def penalise_output(presence, frequency):
    """OpenAI's two penalties, which transformers lacks."""

    def process(ids, scores):
        counts = ids[0, len(PROMPT) :].bincount(minlength=scores.shape[1])
        return scores - presence * (counts > 0) - frequency * counts

    return {"logits_processor": [process]}


BIAS = {PROMPT[0]: 4.0, PROMPT[1]: 3.0, 7: 2.5, 8: -3.0}
THEIR_BIAS = {"sequence_bias": {(token,): bias for token, bias in BIAS.items()}}
PENALTIES = {
    "repetition": ({"repetition_penalty": 1.5}, {"repetition_penalty": 1.5}),
    "repetition-below-1": ({"repetition_penalty": 0.7}, {"repetition_penalty": 0.7}),
    "bias": ({"logit_bias": BIAS}, THEIR_BIAS),
    "bias-before-repetition": (
        {"logit_bias": BIAS, "repetition_penalty": 1.5},
        THEIR_BIAS | {"repetition_penalty": 1.5},
    ),
    "allow": ({"allow": PROMPT[:20]}, {"prefix_allowed_tokens_fn": lambda *_: PROMPT[:20]}),
    "presence": ({"presence_penalty": 0.8}, penalise_output(0.8, 0)),
    "frequency": ({"frequency_penalty": 0.3}, penalise_output(0, 0.3)),
}


@pytest.mark.parametrize("case", PENALTIES)
def test_penalties_steer_greedy_decoding_alike(twins, case):
    pair, (ours, theirs) = twins("llama3.2"), PENALTIES[case]
    plain = pair.ours.generate(PROMPT, max_new_tokens=80, ignore_eos=True)
    result = pair.ours.generate(PROMPT, max_new_tokens=80, ignore_eos=True, **ours)
    expected = their_generate(pair.theirs, PROMPT, max_new_tokens=80, eos_token_id=None, **theirs)
    assert result.token_ids == expected != plain.token_ids


def test_the_repetition_penalty_counts_a_prefix(twins):
    pair, document = twins("llama3.2"), random_ids(200, seed=1)
    with pair.ours.prefix(document) as prefix:
        result = pair.ours.generate(
            PROMPT, prefix=prefix, max_new_tokens=30, ignore_eos=True, repetition_penalty=1.5
        )

    def theirs(ignored):
        chain = [RepetitionPenaltyLogitsProcessor(1.5, prompt_ignore_length=ignored)]
        settings = {"max_new_tokens": 30, "eos_token_id": None, "logits_processor": chain}
        return their_generate(pair.theirs, document + PROMPT, **settings)

    assert result.token_ids == theirs(0) != theirs(len(document))


def test_min_new_tokens_holds_the_end_back_as_long(twins):
    pair = twins("llama3.2")
    end = pair.theirs.config.eos_token_id
    lengths = {"min_new_tokens": 7, "max_new_tokens": 20}
    result = pair.ours.generate(PROMPT, logit_bias={end: 50.0}, **lengths)
    expected = their_generate(pair.theirs, PROMPT, sequence_bias={(end,): 50.0}, **lengths)
    assert (result.token_ids, result.finish_reason) == (expected, "stop")
