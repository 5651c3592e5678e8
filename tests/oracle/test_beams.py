"""Beam search, against transformers' generate()."""

import pytest
import small_models
import torch
from reference import Twins, assert_close, logprobs_along
from texts import random_ids

# With so many end tokens, beams finish at every length.
ENDS = list(range(2, 30))


def assert_beams_match(pair, prompts, ours=None, theirs=None, **settings):
    settings = {"num_beams": 4, "max_new_tokens": 14} | settings
    found = pair.ours.generate(prompts, n=3, **settings, **(ours or {}))
    for prompt, beams in zip(prompts, found, strict=True):
        ids = torch.tensor([prompt])
        output = pair.theirs.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            num_return_sequences=3,
            pad_token_id=-1,
            **settings,
            **(theirs or {}),
        )
        expected = [
            [token for token in row[len(prompt) :] if token >= 0] for row in output.tolist()
        ]
        assert [beam.token_ids for beam in beams] == expected
        raw = logprobs_along(pair.theirs, prompt, expected[0])
        assert_close(beams[0].logprobs, raw[range(len(raw)), expected[0]])
    return [beam for beams in found for beam in beams]


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_real_models_match(twins, name):
    pair = twins(name)
    prompts = pair.tokenizer(["The old ferry crossed", "Q: What is a ferry?\nA:"]).input_ids
    for beam in assert_beams_match(pair, prompts, num_beams=5):
        assert beam.text == pair.tokenizer.decode(beam.token_ids, skip_special_tokens=True)


@pytest.mark.parametrize("length_penalty", [-0.5, 0.0, 1.0, 2.0])
@pytest.mark.parametrize("name", ["small-gpt2", "llama3.2", "qwen3.5", "lfm2"])
def test_beams_that_end_at_different_lengths_match(tmp_path, name, length_penalty):
    small_models.build(name, eos_token_id=ENDS).save_pretrained(tmp_path)
    prompts = [random_ids(length, seed=length) for length in (1, 9, 27, 60)]
    beams = assert_beams_match(Twins.load(tmp_path), prompts, length_penalty=length_penalty)
    if length_penalty < 2:  # Past that, the longest always win.
        assert len({len(beam.token_ids) for beam in beams}) > 1
        assert "stop" in {beam.finish_reason for beam in beams}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"repetition_penalty": 1.4},) * 2,
        ({"repetition_penalty": 0.5},) * 2,
        ({"min_new_tokens": 9},) * 2,
        ({"logit_bias": {40: 3.0, 41: 2.5}}, {"sequence_bias": [[[40], 3.0], [[41], 2.5]]}),
        ({"allow": {50, 60, 70}}, {"prefix_allowed_tokens_fn": lambda *_: [50, 60, 70]}),
    ],
)
def test_settings_and_the_models_bans_match(tmp_path, ours, theirs):
    model = small_models.build("llama3.2", eos_token_id=ENDS)
    model.generation_config.no_repeat_ngram_size = 3
    model.save_pretrained(tmp_path)
    pair, prompts = Twins.load(tmp_path), [random_ids(length, seed=length) for length in (5, 40)]
    beams = assert_beams_match(pair, prompts, ours, theirs)
    assert beams != assert_beams_match(pair, prompts)
