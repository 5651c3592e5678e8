"""Stored prefixes hold a model's fingerprint and its states, so neither may drift.

A change that is meant to alter bits raises `kNumerics`, and pins the new digests. A fingerprint
never changes.
"""

import hashlib

import numpy as np
import pytest
import tiny_models
from safetensors.numpy import load_file

import kvfork

# Longer than the windows, and than a segment of attention.
IDS = [(7 * i * i + 3 * i) % 251 for i in range(270)]
LAST_LAYER_SLIDES = {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}
QKV_BIASES = {"q_proj.bias": 128, "k_proj.bias": 64, "v_proj.bias": 64}


def llama_with(vectors=(), **config):
    def write(folder):
        tiny_models.write_llama(folder, **config)
        added = {
            (path := f"model.layers.{layer}.self_attn.{name}"): tiny_models.random_values(
                path, (size,)
            )
            for layer in range(2)
            for name, size in dict(vectors).items()
        }
        if added:
            file = folder / "model.safetensors"
            tiny_models.write_safetensors(file, load_file(file) | added)
        return folder

    return write


def llama_with_a_lora(folder):
    tiny_models.write_llama(folder)
    module = "base_model.model.model.layers.1.self_attn.k_proj"
    tensors = {
        f"{module}.lora_A.weight": tiny_models.random_values("A", (4, 64)),
        f"{module}.lora_B.weight": tiny_models.random_values("B", (64, 4)),
    }
    tiny_models.write_safetensors(folder / "adapter_model.safetensors", tensors)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 4, "lora_alpha": 1}')
    return folder


MODELS = {
    "gpt2": tiny_models.write_gpt2,
    "gpt2-options": lambda folder: tiny_models.write_gpt2(
        folder, dtype="float16", activation_function="gelu", scale_attn_by_inverse_layer_idx=True
    ),
    "gpt_neox": tiny_models.write_gpt_neox,
    "llama": llama_with(),
    "llama-bfloat16": llama_with(dtype="bfloat16", rope_scaling={"type": "linear", "factor": 4}),
    "llama-lora": llama_with_a_lora,
    "mistral": llama_with(model_type="mistral", sliding_window=45),
    "mistral-no-window": llama_with(model_type="mistral", sliding_window=None),
    "qwen2": llama_with(QKV_BIASES, model_type="qwen2"),
    "qwen2-sliding": llama_with(QKV_BIASES, model_type="qwen2", **LAST_LAYER_SLIDES),
    "qwen3": llama_with(
        {"q_norm.weight": 32, "k_norm.weight": 32}, model_type="qwen3", **LAST_LAYER_SLIDES
    ),
}

# The fingerprint, and a digest of the log-probabilities in float32, bfloat16 and int8.
PINS = {
    "gpt2": ("d6226924fcb086c3", "12e40f2ebafe", "fd82b20c6138", "4d45570fdac9"),
    "gpt2-options": ("129edf73d4c1a724", "162a9637cae0", "0a8d676e6012", "5960ebfd0ec3"),
    "gpt_neox": ("62db9249b2b48f8e", "c50d3ad188cf", "fed79677f48a", "be06bc3f9daf"),
    "llama": ("d70a8d33b649648c", "be98f19b0712", "0b779752e0cd", "5f141e06ade6"),
    "llama-bfloat16": ("f735f8e747f1bb67", "1edcd3b528f0", "102d3fd05ebc", "d6b050cb5c15"),
    "llama-lora": ("4488cdb129a1a7de", "0664fed44850", "9bd8855bc58c", "090440cca561"),
    "mistral": ("233732211ac35af2", "d7fa685c8e97", "b18837c8177a", "e8019374b5f5"),
    "mistral-no-window": ("00adddf57aab1f93", "be98f19b0712", "0b779752e0cd", "5f141e06ade6"),
    "qwen2": ("2dea2da5eee52edc", "541985261721", "73834888afd3", "86056b7fdb08"),
    "qwen2-sliding": ("7239fe7538b0b3f5", "e9f651e3d1c2", "0de5aa2bd4fb", "1d2e7be1fba4"),
    "qwen3": ("6471710f916ec4a3", "1c069cebca8a", "81df1ace66dc", "56c56f010428"),
}


def measure(folder, dtype):
    with kvfork.load(folder, dtype=dtype, threads=1) as model:
        logprobs = np.array(model.score(IDS).logprobs[1:], "<f4")
        return model.info().fingerprint, hashlib.sha256(logprobs.tobytes()).hexdigest()[:12]


@pytest.mark.parametrize("name", MODELS)
def test_the_fingerprint_and_the_scalar_paths_bits_stay(tmp_path, monkeypatch, name):
    monkeypatch.setenv("KVFORK_ISA", "scalar")
    folder = MODELS[name](tmp_path)
    fingerprint, *digests = PINS[name]
    measured = [measure(folder, dtype) for dtype in ("float32", "bfloat16", "int8")]
    assert measured == [(fingerprint, digest) for digest in digests]
