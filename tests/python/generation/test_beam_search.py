"""Beam search as forks. tests/oracle holds its choices to transformers'."""

import itertools

import pytest
from support import DOC, bits, computed

import kvfork

BEAMS = {"num_beams": 4, "max_new_tokens": 12, "ignore_eos": True}


@pytest.fixture(params=["gpt2", "llama", "hybrid"])
def model(request):
    with kvfork.load(request.getfixturevalue(f"{request.param}_folder"), threads=2) as loaded:
        yield loaded


def test_with_a_beam_for_every_path_it_ranks_them_as_scoring_does(model):
    prompt, tokens = model.tokenize("Owls hunt"), [65, 66, 67]
    beams = model.generate(prompt, num_beams=27, n=27, max_new_tokens=3, allow=tokens)
    scores = model.score(list(map(list, itertools.product(tokens, repeat=3))), context=prompt)
    assert list(map(bits, beams)) == list(map(bits, sorted(scores, key=lambda x: -x.logprob)))


def test_a_prompt_is_computed_once_and_each_beam_a_token_a_step(model):
    (best, *_), work = computed(model, lambda: model.generate(DOC, n=2, **BEAMS))
    assert work == best.prompt_tokens + 4 * 11
    assert model.stats().held_kv_bytes == 0


def test_more_beams_than_can_run_at_once_give_what_each_prompt_gives_alone(model):
    prompts = [[5 + i, 6] for i in range(60)]
    settings = BEAMS | {"num_beams": 5, "max_new_tokens": 4}
    assert model.generate(prompts, **settings) == [model.generate(x, **settings) for x in prompts]


def test_there_may_be_fewer_outputs_than_beams(model):
    assert len(model.generate("Owls", num_beams=4, n=4, max_new_tokens=1, allow=[65, 66])) == 2
    assert model.generate("Owls", num_beams=4, max_new_tokens=0).finish_reason == "length"


def test_a_row_that_fails_takes_only_its_own_beams(llama):
    banned = {"allow": [[65], None], "logit_bias": [{65: -float("inf")}, None]}
    bad, good = llama.generate(["Owls", "Why?"], errors="return", **BEAMS, **banned)
    assert (bad.finish_reason, good) == ("error", llama.generate("Why?", **BEAMS))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 5}, "n is 5, but there are 4 beams"),
        ({"temperature": 1}, "takes no temperature"),
        ({"top_logprobs": 1}, "takes no .*top_logprobs"),
        ({"stop": "."}, "does not take stop"),
        ({"regex": "a+"}, "does not take regex"),
        ({"stream": True}, "leave stream out"),
        ({"num_beams": 0}, "num_beams is 0, .* from 1 to 128"),
        ({"length_penalty": float("nan")}, "length_penalty is nan"),
        ({"num_beams": 1, "length_penalty": 2}, "give num_beams too"),
    ],
)
def test_what_beams_cannot_honour_is_refused(llama, settings, message):
    with pytest.raises(kvfork.InputError, match=message):
        llama.generate("Owls", **BEAMS | settings)
