"""Hidden states, the lens and embeddings. tests/oracle has their values."""

import asyncio
import json

import numpy as np
import pytest
import tiny_models
from safetensors.numpy import load_file
from support import DOC, computed

import kvfork

TEXTS = ["Owls hunt at night.", "Why?", DOC]


@pytest.fixture(params=["gpt2", "llama", "hybrid"])
def model(request):
    with kvfork.load(request.getfixturevalue(f"{request.param}_folder"), threads=2) as loaded:
        yield loaded


def test_states_do_not_depend_on_the_batch_the_other_layers_or_a_prefix(model):
    every = model.hidden(TEXTS, layers=range(model.info().layers + 1))
    for text, together in zip(TEXTS, every, strict=True):
        for layer, states in together.hidden.items():
            assert np.array_equal(model.hidden(text, layers=layer).hidden[layer], states)
    ids = every[2].token_ids
    with model.prefix(ids[:45]) as prefix:
        after = model.hidden(ids[45:], layers=[1, -1], prefix=prefix).hidden
    assert np.array_equal(after[1], every[2].hidden[1][45:])
    assert np.array_equal(after[-1], every[2].hidden[model.info().layers][45:])


def test_shallow_work_never_answers_for_plain_tokens(model):
    ids = model.tokenize(DOC)[:90]
    expected = model.score(ids)
    model.clear_cache()
    with model.prefix(ids[:45]) as prefix:
        lenses = model.score([ids[45:], ids[46:]], prefix=prefix, layer=1)
        model.hidden([ids[45:], ids[47:]], layers=[0], prefix=prefix)
    assert model.score(ids) == expected
    assert lenses[0].logprobs == model.score(ids, layer=1).logprobs[45:] != expected.logprobs[45:]
    assert model.score(ids, layer=-1) == expected


def test_later_layers_are_not_run(tmp_path):
    weights = load_file(tiny_models.write_llama(tmp_path) / "model.safetensors")
    for matrix in ("v_proj", "o_proj"):
        weights[f"model.layers.1.self_attn.{matrix}.weight"] *= 1e30
    tiny_models.write_safetensors(tmp_path / "model.safetensors", weights)
    with kvfork.load(tmp_path) as model:
        assert np.isfinite(model.hidden(DOC, layers=[0, 1]).hidden[1]).all()
        assert np.isfinite(model.score(DOC, layer=1).logprob)
        with pytest.raises(kvfork.ModelError, match="infinite or NaN"):
            model.hidden(DOC, layers=[1, 2])


def test_the_lens_computes_a_shared_context_once(model):
    _, work = computed(model, lambda: model.score([" tea", " bread"] * 4, context=DOC, layer=1))
    assert work < 1.2 * len(model.tokenize(DOC))


def test_pooling_takes_the_mean_or_the_last_of_those_states(model):
    whole = model.hidden(TEXTS[0], layers=[1])
    states, pooled = whole.hidden[1], lambda how: model.hidden(TEXTS[0], layers=[1], pooling=how)
    assert np.array_equal(pooled("last").hidden[1], states[-1])
    np.testing.assert_allclose(pooled("mean").hidden[1], states.mean(0), atol=1e-5)
    first_word = [0 < end <= len("Owls") for _, end in whole.offsets]
    np.testing.assert_allclose(pooled("word").hidden[1][0], states[first_word].mean(0), atol=1e-5)
    assert pooled("word").words == TEXTS[0].split()


def test_a_region_without_a_token_has_nans(gpt2):
    found = gpt2.hidden("read the", spans=[(5, 6), (6, 8)])
    assert found.splits_token == [True, True]
    assert np.isnan(found.hidden[-1]).any(axis=1).tolist() == [False, True]


def test_an_embedding_after_an_instruction_is_that_of_the_joined_text(model):
    with model.prefix("Find the passage:") as instruction:
        for pooling in ("mean", "last"):
            vectors = model.embed([" Owls", " Why?"], pooling=pooling, prefix=instruction)
            joined = asyncio.run(model.aio.embed("Find the passage: Why?", pooling=pooling))
            assert np.array_equal(vectors[1:], joined)
            np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-6)
    assert model.embed([], pooling="last").shape == (0, model.info().hidden_size)


def test_the_pooling_is_the_folders_or_must_be_given(tmp_path):
    with kvfork.load(tiny_models.write_llama(tmp_path)) as model:
        with pytest.raises(kvfork.InputError, match='no sentence-transformers .*pooling="mean"'):
            model.embed("Owls")
        expected = model.embed("Owls", pooling="mean")
    (tmp_path / "modules.json").write_text(json.dumps([{"path": "1", "type": "models.Pooling"}]))
    (tmp_path / "1").mkdir()
    (tmp_path / "1/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    with kvfork.load(tmp_path) as model:
        assert np.array_equal(model.embed("Owls"), expected)


@pytest.mark.parametrize("layer", [3, -4, 1.0, True])
def test_a_layer_out_of_range_is_refused(llama, layer):
    for call in (llama.score, llama.surprisal, llama.next_logprobs):
        with pytest.raises(kvfork.InputError, match="layer is .* from 0, the embeddings, to 2"):
            call("Owls", layer=layer)
    with pytest.raises(kvfork.InputError, match="a layer is .* from 0"):
        llama.hidden("Owls", layers=[0, layer])


def test_a_bad_row_fails_alone(llama):
    good, empty, long = llama.hidden(["Owls", "", [5] * 200_000], errors="return")
    assert (good.error, list(good.hidden)) == (None, [-1])
    assert (type(empty.error), type(long.error)) == (kvfork.InputError, kvfork.ContextOverflow)


def test_arrays_too_large_for_memory_are_refused_with_their_size(llama, monkeypatch):
    monkeypatch.setattr(kvfork._native, "free_memory", lambda: 100_000)
    with pytest.raises(kvfork.OutOfMemory, match=r"1,800 hidden states take 0\.\d MB"):
        llama.hidden([5] * 600, layers=[0, 1, 2])
    with pytest.raises(kvfork.OutOfMemory, match=r"500 rows of .* take 1\.\d MB"):
        llama.next_logprobs(["Why?"] * 500)
    assert llama.stats().computed_tokens == 0
