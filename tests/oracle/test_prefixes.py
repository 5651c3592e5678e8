"""Hidden states, input vectors, and caches in both directions."""

import pytest
import torch
from reference import assert_close, assert_greedy_matches, assert_greedy_under, greedy, logits
from texts import random_ids
from transformers import DynamicCache

import kvfork

FAMILIES = ["small-gpt2", "llama3.2", "qwen2", "qwen3", "mistral"]
# Any ids serve the real models too.
TEXT = random_ids(300)
QUESTIONS = [random_ids(length, seed=length) for length in (1, 9)]


def their_cache(model, rows, **inputs):
    return model(torch.as_tensor(rows), logits_to_keep=1, use_cache=True, **inputs).cache


def assert_stands_for(pair, prefix, text):
    results = greedy(pair.ours, QUESTIONS, prefix=prefix)
    for question, result in zip(QUESTIONS, results, strict=True):
        assert_greedy_matches(result, pair.theirs, text + question)


@pytest.mark.parametrize("name", [*FAMILIES, "mistral-window-24", "gpt2", "smollm2"])
def test_hidden_is_last_hidden_state(twins, name, tmp_path):
    pair = twins(name)
    expected = pair.theirs.base_model(torch.tensor([TEXT])).last_hidden_state[0]
    with pair.ours.prefix(TEXT) as prefix:
        assert_close(prefix.hidden, expected)
        prefix.save(tmp_path / "text.kvf")
    pair.ours.clear_cache()
    with pair.ours.load_prefix(tmp_path / "text.kvf") as prefix:
        assert_close(prefix.hidden, expected)


@pytest.mark.parametrize("name", [*FAMILIES, "gpt2"])
def test_an_exported_cache_equals_theirs_and_works_there(twins, name):
    pair = twins(name)
    with pair.ours.prefix(TEXT) as prefix:
        layers = prefix.past_key_values()
    expected = their_cache(pair.theirs, [TEXT]).layers
    for (keys, values), layer in zip(layers, expected, strict=True):
        assert_close(keys, layer.keys)
        assert_close(values, layer.values)

    cache = DynamicCache([tuple(map(torch.tensor, layer)) for layer in layers])
    question = QUESTIONS[1]
    after_ours = logits(pair.theirs, question, len(question), cache=cache)
    after_text = logits(pair.theirs, TEXT + question, len(question))
    assert_close(after_ours.log_softmax(-1), after_text.log_softmax(-1))


@pytest.mark.parametrize("legacy", [False, True], ids=["cache", "tuples"])
@pytest.mark.parametrize("name", [*FAMILIES, "gpt2"])
def test_an_imported_cache_stands_for_its_text(twins, name, legacy):
    pair = twins(name)
    cache = their_cache(pair.theirs, [TEXT])
    if legacy:
        cache = tuple((layer.keys, layer.values) for layer in cache.layers)
    with pair.ours.import_prefix(cache) as prefix:
        assert len(prefix) == len(TEXT)
        assert_stands_for(pair, prefix, TEXT)


def test_a_bfloat16_cache_is_imported_exactly(twins):
    pair = twins("llama3.2")
    layers = their_cache(pair.theirs, [TEXT]).layers
    narrow = [(layer.keys.bfloat16(), layer.values.bfloat16()) for layer in layers]
    with pair.ours.import_prefix(narrow) as prefix:
        result = greedy(pair.ours, QUESTIONS[1], prefix=prefix)
    cache = DynamicCache([(keys.float(), values.float()) for keys, values in narrow])
    assert_greedy_matches(result, pair.theirs, QUESTIONS[1], cache=cache)


@pytest.mark.parametrize("name", ["small-gpt2", "llama3.2"])
def test_a_batched_cache_gives_each_row_its_own_prefix(twins, name):
    pair, texts = twins(name), [random_ids(40, seed) for seed in (100, 101)]
    prefixes = pair.ours.import_prefix(their_cache(pair.theirs, texts), token_ids=texts)
    results = greedy(pair.ours, QUESTIONS, prefix=prefixes)
    for text, question, result in zip(texts, QUESTIONS, results, strict=True):
        assert_greedy_matches(result, pair.theirs, text + question)


@pytest.mark.parametrize("name", ["small-gpt2", "llama3.2"])
def test_a_padded_cache_loses_its_padding(twins, name):
    pair, texts = twins(name), [TEXT[:5], TEXT[5:45]]
    mask = torch.tensor([[0] * (40 - len(text)) + [1] * len(text) for text in texts])
    rows = [[0] * (40 - len(text)) + text for text in texts]
    positions = (mask.cumsum(-1) - 1).clamp(min=0)
    cache = their_cache(pair.theirs, rows, attention_mask=mask, position_ids=positions)
    for text, prefix in zip(
        texts, pair.ours.import_prefix(cache, attention_mask=mask), strict=True
    ):
        assert_stands_for(pair, prefix, text)


def test_a_sliding_cache_that_dropped_tokens_is_refused(twins):
    pair = twins("mistral-window-24")
    cache = their_cache(pair.theirs, [TEXT])
    assert cache.layers[0].keys.shape[2] < cache.get_seq_length()
    with pytest.raises(kvfork.PrefixError, match="(?i)window|sliding"):
        pair.ours.import_prefix(cache)


@pytest.mark.parametrize("name", [*FAMILIES, "mistral-window-24"])
def test_embeddings_are_inputs_embeds(twins, name):
    pair, question = twins(name), QUESTIONS[1]
    size = (70, pair.theirs.config.hidden_size)
    vectors = torch.randn(size, generator=torch.Generator().manual_seed(0)) / 8
    with pair.ours.prefix(embeddings=vectors) as prefix:
        hidden = prefix.hidden
        result = greedy(pair.ours, question, prefix=prefix)

    tokens = pair.theirs.get_input_embeddings()(torch.tensor(question + result.token_ids[:-1]))
    inputs = torch.cat([vectors, tokens])[None]
    output = pair.theirs(inputs_embeds=inputs, logits_to_keep=len(result.token_ids))
    assert_greedy_under(result, output.logits[0].log_softmax(-1))
    assert_close(hidden, pair.theirs.base_model(inputs_embeds=vectors[None]).last_hidden_state[0])


def test_a_text_prefix_may_follow_an_imported_one(twins):
    pair = twins("llama3.2")
    first = pair.ours.import_prefix(their_cache(pair.theirs, [TEXT[:101]]))
    with first, pair.ours.prefix(TEXT[101:], prefix=first) as both:
        assert_stands_for(pair, both, TEXT)
