"""What a model's folder holds beside its weights, where there is no number to compare."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tiny_models
from support import BRIEF
from tiny_models import edit_json, write_gpt2, write_llama

import kvfork


def write_lora(folder):
    module = "base_model.model.model.layers.0.self_attn.v_proj"
    tensors = {
        f"{module}.lora_A.weight": tiny_models.random_values(f"A {folder.name}", (2, 64)),
        f"{module}.lora_B.weight": tiny_models.random_values(f"B {folder.name}", (64, 2)),
    }
    folder.mkdir(exist_ok=True)
    tiny_models.write_safetensors(folder / "adapter_model.safetensors", tensors)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2}))
    return folder


def fingerprint(folder, **options):
    with kvfork.load(folder, threads=1, **options) as model:
        return model.info().fingerprint


@pytest.mark.parametrize(
    ("write", "config", "released"),
    [
        (write_gpt2, {}, "d6226924fcb086c3"),
        (write_gpt2, {"num_attention_heads": 2, "scale_attn_weights": False}, "9c8e4adeef33e672"),
        (write_llama, {}, "d70a8d33b649648c"),
        (write_llama, {"original_max_position_embeddings": 256}, "d70a8d33b649648c"),
        (write_llama, {"model_type": "mistral", "sliding_window": 9}, "8cbfca1a9719516d"),
    ],
)
def test_fingerprints_are_those_in_released_prefix_files(tmp_path, write, config, released):
    assert fingerprint(write(tmp_path, **config)) == released


def test_a_named_adapter_takes_the_place_of_the_folders_own(tmp_path):
    folder, other = write_llama(tmp_path / "model"), write_lora(tmp_path / "other")
    plain, named = fingerprint(folder), fingerprint(folder, adapter=other)
    assert named == "3f08ac34e90ea0f2"
    write_lora(folder)
    assert fingerprint(folder, adapter=other) == named
    assert fingerprint(folder) not in (plain, named)


def test_another_kind_of_adapter_in_the_folder_is_refused(tmp_path):
    tiny_models.write_learned_prefix(write_llama(tmp_path), "PROMPT_TUNING", np.ones((5, 64)))
    with pytest.raises(kvfork.ModelError, match=r"PROMPT_TUNING.*move adapter_config\.json"):
        kvfork.load(tmp_path)


@pytest.mark.parametrize(
    ("write", "key", "named"),
    [
        (write_llama, "num_hidden_layers", "model.layers.1.input_layernorm.weight"),
        (write_gpt2, "n_layer", "h.1.attn.c_attn.bias"),
        (write_gpt2, "num_hidden_layers", "h.1.mlp.c_proj.weight"),
    ],
)
def test_a_layer_that_the_config_leaves_out_is_named(tmp_path, write, key, named):
    edit_json(write(tmp_path) / "config.json", **{key: 1})
    with pytest.raises(kvfork.ModelError, match=f'"{named}".* has no place'):
        kvfork.load(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "lm_head.bias",
        "model.layers.0.mlp.up_proj.weight_scale",
        "model.layers.0.self_attn.k_proj.bias",
        "model.layers.1.self_attn.q_norm.weight",
        "model.norm.bias",
        "norm.weight",
        "v_head.summary.weight",
    ],
)
def test_an_unused_weight_is_named(tmp_path, name):
    file = write_llama(tmp_path) / "model.safetensors"
    tiny_models.write_safetensors(file, safetensors.numpy.load_file(file) | {name: np.ones(64)})
    with pytest.raises(kvfork.ModelError, match=f'has "{name}", for which'):
        kvfork.load(tmp_path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attribute_map", {"rms_norm_eps": "epsilon"}),
        ("configuration_files", ["config.4.0.0.json"]),
        ("hidden_act", "gelu"),
        ("is_causal", 0),
        ("is_encoder_decoder", True),
        ("kv_sharing_modes", ["none", "reuse"]),
        ("per_layer_config", {"1": {"rms_norm_eps": 0.5}}),
        ("rope_scaling", {"full_attention": {"rope_type": "default", "rope_theta": 100}}),
        ("rope_scaling", {"rope_type": "axial", "factor": 2}),
        ("transformers_weights", "other.safetensors"),
        ("transformers_weights", "model.safetensors.index.json"),
    ],
)
def test_a_config_key_that_is_not_implemented_is_named(tmp_path, key, value):
    with pytest.raises(kvfork.ModelError, match=rf"config\.json.*\b{key}\b"):
        kvfork.load(write_llama(tmp_path, **{key: value}))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("exponential_decay_length_penalty", [2, 1.5]),
        ("forced_eos_token_id", 0),
        ("guidance_scale", 1.5),
        ("sequence_bias", [[[5], -9.0]]),
        ("watermarking_config", {"bias": 2.0}),
    ],
)
def test_a_generation_key_that_is_not_implemented_stops_only_generating(
    tmp_path, llama, key, value
):
    edit_json(write_llama(tmp_path) / "generation_config.json", **{key: value})
    with kvfork.load(tmp_path) as model:
        assert model.score([1, 2, 3]).logprob == llama.score([1, 2, 3]).logprob
        with pytest.raises(kvfork.ModelError, match=f"generation_config.json sets {key}"):
            model.generate("The sea")


def test_sampling_defaults_and_idle_keys_change_nothing(tmp_path, llama):
    defaults = {"repetition_penalty": 9.0, "num_beams": 4, "max_new_tokens": 1, "top_k": 3}
    idle = {"guidance_scale": 1, "no_repeat_ngram_size": 0, "bad_words_ids": None}
    edit_json(write_llama(tmp_path) / "generation_config.json", **defaults, **idle)
    with kvfork.load(tmp_path) as model:
        tokens = model.generate("The sea", **BRIEF).token_ids
    assert tokens == llama.generate("The sea", **BRIEF).token_ids


def test_a_malformed_ban_is_named(tmp_path):
    edit_json(write_llama(tmp_path) / "generation_config.json", bad_words_ids=[1, 2])
    with pytest.raises(kvfork.ModelError, match=r"bad_words_ids.*a list of lists"):
        kvfork.load(tmp_path)


def test_a_ban_outranks_the_call_and_leaves_log_probabilities_raw(tmp_path, llama):
    edit_json(write_llama(tmp_path) / "generation_config.json", suppress_tokens=[7])
    settings = {"logit_bias": {7: 100}, "top_logprobs": llama.vocab_size, "max_new_tokens": 1}
    with kvfork.load(tmp_path) as model:
        banned, free = model.generate([1], **settings), llama.generate([1], **settings)
        assert free.token_ids == [7] != banned.token_ids
        assert banned.top_logprobs == free.top_logprobs
        with pytest.raises(kvfork.InputError, match=r"generation_config\.json"):
            model.generate([1], allow=[7])


def test_the_models_stop_strings_end_a_row(tmp_path):
    write_gpt2(tmp_path, script=b"one;two")
    (tmp_path / "generation_config.json").write_text(json.dumps({"stop_strings": ";"}))
    with kvfork.load(tmp_path) as model:
        result = model.generate([1], max_new_tokens=7)
        assert (result.text, result.finish_reason) == ("one", "stop")
        assert model.generate([1], max_new_tokens=7, ignore_eos=True).text == "one;two"
