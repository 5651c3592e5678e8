"""Prefixes that were not made from text: imported caches, input vectors and PEFT adapters."""

from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import tiny_models
from support import BRIEF, DOC, computed

import kvfork

GARDEN = "The garden"


class Tensor:
    """Behaves as a bfloat16 torch tensor does: NumPy can have it only after it is widened."""

    def __init__(self, values, wide=False):
        self._values, self._wide, self.shape = values, wide, values.shape

    def __getitem__(self, index):
        return Tensor(self._values[index])

    def detach(self):
        return self

    def cpu(self):
        return self

    def float(self):
        return Tensor(self._values, wide=True)

    def numpy(self):
        assert self._wide
        return self._values


def cache_of_version_5(layers, length=None):
    return SimpleNamespace(
        layers=[SimpleNamespace(keys=Tensor(k), values=Tensor(v)) for k, v in layers],
        get_seq_length=lambda: length or layers[0][0].shape[2],
    )


def cache_of_version_4(layers):
    keys, values = zip(*layers, strict=True)
    return SimpleNamespace(
        key_cache=keys, value_cache=values, get_seq_length=lambda: keys[0].shape[2]
    )


def static_cache(layers):
    room = [(0, 0), (0, 0), (0, 9), (0, 0)]
    padded = [(np.pad(k, room), np.pad(v, room)) for k, v in layers]
    return cache_of_version_5(padded, length=layers[0][0].shape[2])


def iterated_cache(layers):
    return ((keys, values, None) for keys, values in layers)


def write_prefix_tuning(folder, layers):
    _, heads, tokens, size = layers[0][0].shape
    rows = np.array(layers)[:, :, 0].transpose(3, 0, 1, 2, 4).reshape(tokens, -1)
    shape = {"num_layers": len(layers), "num_attention_heads": heads, "token_dim": heads * size}
    return tiny_models.write_learned_prefix(folder, "PREFIX_TUNING", rows, **shape)


def embeddings_of(llama_folder, ids):
    weights = safetensors.numpy.load_file(llama_folder / "model.safetensors")
    return weights["model.embed_tokens.weight"][ids]


@pytest.mark.parametrize(
    "form", [tuple, cache_of_version_5, cache_of_version_4, static_cache, iterated_cache]
)
def test_an_exported_cache_imports_with_the_same_bits_and_no_bos(model, form):
    prefix = model.prefix(DOC[:300])
    imported = model.import_prefix(form(prefix.past_key_values()))
    assert imported.token_ids == [-1] * len(prefix)
    expected = model.generate(model.tokenize(GARDEN, bos=False), prefix=prefix, **BRIEF)
    assert model.generate(GARDEN, prefix=imported, **BRIEF) == expected


def test_several_padded_rows_give_a_prefix_each(llama):
    short, long = llama.prefix([1, 2, 3]), llama.prefix([4, 5, 6, 7, 8])
    padded = np.pad(np.array(short.past_key_values()), [(0, 0)] * 4 + [(2, 0), (0, 0)])
    imported = llama.import_prefix(
        np.concatenate([padded, np.array(long.past_key_values())], axis=2),
        token_ids=[[0, 0, 1, 2, 3], [4, 5, 6, 7, 8]],
        attention_mask=np.array([[0, 0, 1, 1, 1], [1] * 5]),
    )
    assert [prefix.token_ids for prefix in imported] == [short.token_ids, long.token_ids]
    expected = llama.generate([[9], [9]], prefix=[short, long], **BRIEF)
    assert llama.generate([[9], [9]], prefix=imported, **BRIEF) == expected


def test_imported_keys_never_answer_for_plain_tokens(llama):
    ids = list(range(100))
    expected = llama.generate([*ids, 7], **BRIEF)
    altered = [(keys, -values) for keys, values in llama.prefix(ids).past_key_values()]
    llama.clear_cache()
    imported = llama.import_prefix(altered, token_ids=ids)
    assert llama.generate([7], prefix=imported, **BRIEF) != expected
    assert llama.generate([*ids, 7], **BRIEF) == expected


def test_an_imported_prefix_is_not_copied_for_each_row(llama):
    imported = llama.import_prefix(llama.prefix(DOC * 3).past_key_values())
    llama.clear_cache()
    held = llama.stats().kv_bytes
    _, work = computed(
        llama,
        lambda: llama.generate([[i] for i in range(8)], prefix=imported, draft=False, **BRIEF),
    )
    assert work == 8 * 8
    assert llama.stats().kv_bytes < 2 * held


def test_imported_keys_have_no_hidden_states_and_say_so(llama):
    imported = llama.import_prefix(llama.prefix(GARDEN).past_key_values())
    with pytest.raises(kvfork.Error, match="hidden"):
        llama.generate("", prefix=imported)
    with pytest.raises(kvfork.PrefixError, match="hidden"):
        _ = imported.hidden


def test_a_bad_cache_is_refused_with_the_cause(llama, gpt2):
    layers = llama.prefix([1, 2, 3]).past_key_values()
    wide = [(np.repeat(k, 4, axis=1), np.repeat(v, 4, axis=1)) for k, v in layers]
    two_rows = np.repeat(np.array(layers), 2, axis=2)
    two_rows[1, 0, 1, 0, 2, 5] = np.inf
    for cache, options, message in [
        (wide, {}, r"\[1, 8, 3, 32\].*\[rows, 2, tokens, 32\]"),
        (layers[:1], {}, "has 1 layers .* has 2 layers"),
        (two_rows, {}, "Row 1: .*finite"),
        (cache_of_version_5(layers, length=40), {}, "only 3 of its 40 tokens.*sliding window"),
        (layers, {"token_ids": [1, 2, 3, 4]}, "4 ids, but .* 3 tokens"),
        (layers, {"attention_mask": [1, 0, 1]}, "hole"),
        (SimpleNamespace(layers=[SimpleNamespace(keys=None, values=None)]), {}, "some tokens"),
        (None, {}, "must be a transformers cache"),
    ]:
        with pytest.raises(kvfork.Error, match=message):
            llama.import_prefix(cache, **options)
    with pytest.raises(kvfork.PrefixError, match="another model"):
        gpt2.generate([1], prefix=llama.prefix([1]))


def test_bare_tensors_that_may_be_the_end_of_a_sliding_cache_need_their_ids(tmp_path):
    config = {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 4}
    with kvfork.load(tiny_models.write_llama(tmp_path, **config)) as model:
        layers = model.prefix([1, 2, 3]).past_key_values()
        with pytest.raises(kvfork.PrefixError, match="sliding window.*token_ids"):
            model.import_prefix(layers)
        assert len(model.import_prefix(layers, token_ids=[1, 2, 3])) == 3


def test_the_embeddings_of_tokens_act_as_those_tokens(llama, llama_folder):
    ids = [3, 1, 4, 1, 5]
    vectors, plain = embeddings_of(llama_folder, ids), llama.prefix(ids)
    assert np.array_equal(llama.prefix(embeddings=vectors[None]).hidden, plain.hidden)
    later = llama.prefix(embeddings=Tensor(vectors[2:]), prefix=llama.prefix(ids[:2]))
    assert llama.generate(GARDEN, prefix=later, **BRIEF) == llama.generate(
        GARDEN, prefix=plain, **BRIEF
    )

    with pytest.raises(kvfork.PrefixError, match=r"\[5, 32\].*\[n, 64\]"):
        llama.prefix(embeddings=vectors[:, :32])
    with pytest.raises(kvfork.Error, match="finite"):
        llama.prefix(embeddings=vectors * np.nan)
    with pytest.raises(kvfork.InputError, match="one of the two"):
        llama.prefix(GARDEN, embeddings=vectors)


@pytest.mark.parametrize("kind", ["prompt tuning", "prefix tuning", "vectors"])
def test_bos_follows_a_learned_prefix_even_after_saving(llama, llama_folder, tmp_path, kind):
    ids = list(range(8))
    vectors = embeddings_of(llama_folder, ids)
    if kind == "vectors":
        learned = llama.prefix(embeddings=vectors)
    elif kind == "prompt tuning":
        tiny_models.write_learned_prefix(tmp_path, "PROMPT_TUNING", vectors)
        learned = llama.load_learned_prefix(tmp_path)
    else:
        write_prefix_tuning(tmp_path, llama.prefix(ids).past_key_values())
        learned = llama.load_learned_prefix(tmp_path)
    learned.save(tmp_path / "learned.kvf")

    expected = llama.generate(ids + llama.tokenize(GARDEN), **BRIEF)
    assert expected.logprobs != llama.generate(GARDEN, **BRIEF).logprobs
    assert llama.generate(GARDEN, prefix=learned, **BRIEF) == expected
    assert (
        llama.generate(GARDEN, prefix=llama.load_prefix(tmp_path / "learned.kvf"), **BRIEF)
        == expected
    )
    assert (
        llama.generate("den", prefix=llama.prefix("The gar", prefix=learned), **BRIEF) == expected
    )


def test_a_learned_prefix_for_other_heads_is_refused_at_load_with_both_shapes(llama, tmp_path):
    write_prefix_tuning(tmp_path, [(np.ones((1, 4, 8, 32)),) * 2] * 2)
    with pytest.raises(kvfork.PrefixError, match=r"8, 2, 2, 4, 32.*8, 2, 2, 2, 32"):
        llama.load_learned_prefix(tmp_path)


def test_generating_and_scoring_agree_after_a_prompt_tuning_adapter_with_the_text_cached(
    llama, tmp_path
):
    vectors = tiny_models.random_values("adapter", (8, 64))
    tiny_models.write_learned_prefix(tmp_path, "PROMPT_TUNING", vectors)
    learned = llama.load_learned_prefix(tmp_path)
    plain = llama.generate(GARDEN, **BRIEF)
    tuned = llama.generate(GARDEN, prefix=learned, **BRIEF)
    assert tuned.logprobs[0] != plain.logprobs[0]
    assert llama.score(tuned.token_ids, context=GARDEN, prefix=learned).logprobs == tuned.logprobs
    assert llama.generate(GARDEN, **BRIEF) == plain
