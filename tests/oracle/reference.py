"""What transformers computes, and how kvfork's results are held to it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from small_models import attention_for
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import kvfork

TOLERANCE = 1e-3


@dataclass
class Twins:
    """One checkpoint, loaded by both libraries in float32."""

    source: object
    ours: kvfork.Model
    theirs: torch.nn.Module

    @classmethod
    def load(cls, source):
        return cls(source, kvfork.load(source, dtype="float32"), load_theirs(source))

    @cached_property
    def tokenizer(self):
        return AutoTokenizer.from_pretrained(self.source)


def load_theirs(source):
    attention = attention_for(AutoConfig.from_pretrained(source))
    return AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, **attention).eval()


def logits(model, ids, last, **inputs):
    """[last, vocab]: the logits after each of the last tokens of `ids`, from one plain pass."""
    return model(input_ids=torch.tensor([ids]), logits_to_keep=last, **inputs).logits[0]


def logprobs_along(model, prompt, continuation, **inputs):
    """[len(continuation), vocab]: the distribution that each of its tokens came from."""
    return logits(model, prompt + continuation[:-1], len(continuation), **inputs).log_softmax(-1)


def their_generate(model, prompt, **settings):
    """The new tokens of a greedy generate() on that prompt alone."""
    ids = torch.tensor([prompt])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **settings)
    return output[0, len(prompt) :].tolist()


def greedy(model, prompts, new_tokens=12, **settings):
    """Generates with kvfork, keeping all that assert_greedy_matches compares."""
    return model.generate(
        prompts, max_new_tokens=new_tokens, ignore_eos=True, top_logprobs=5, **settings
    )


def assert_greedy_matches(result, model, prompt, **inputs):
    """Each token is transformers' likeliest after those before it, with the same numbers."""
    assert_greedy_under(result, logprobs_along(model, prompt, result.token_ids, **inputs))


def assert_greedy_under(result, expected):
    assert result.token_ids == expected.argmax(-1).tolist()
    assert_close(result.logprobs, expected.max(-1).values)
    ids = torch.tensor([[token for token, _ in step] for step in result.top_logprobs])
    values = [[value for _, value in step] for step in result.top_logprobs]
    # By value, since two near-equal runners-up may come in either order.
    assert_close(values, expected.topk(5).values)
    assert_close(values, expected.gather(1, ids))


def assert_close(ours, theirs, tolerance=TOLERANCE):
    ours, theirs = np.asarray(ours), theirs.numpy()
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=False)


def assert_mistake_shows(result, wrong_model, prompt):
    """Proves a comparison sharp: against a model with the mistake, it fails ten times over."""
    wrong = logprobs_along(wrong_model, prompt, result.token_ids)
    chosen = wrong[range(len(wrong)), result.token_ids]
    assert (torch.tensor(result.logprobs) - chosen).abs().max() > 10 * TOLERANCE
