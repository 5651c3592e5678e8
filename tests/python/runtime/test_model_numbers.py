"""Every family and setting against plain NumPy. `make oracle` does the same with transformers."""

import numpy as np
import pytest
import tiny_models
from plain_transformer import PlainTransformer
from safetensors.numpy import load_file

import kvfork

IDS = [(7 * i * i + 3 * i) % 251 for i in range(150)]
# float32 is off by about 4e-6 here, and the closest wrong setting, the other GELU, by 9e-4.
TOLERANCE = 1e-4

QKV_BIASES = {"q_proj.bias": 128, "k_proj.bias": 64, "v_proj.bias": 64}
HEAD_NORMS = {"q_norm.weight": 32, "k_norm.weight": 32}
LAST_LAYER_SLIDES = {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}


def add_tensors(folder, shapes):
    added = {name: tiny_models.random_values(name, shape) for name, shape in shapes.items()}
    file = folder / "model.safetensors"
    tiny_models.write_safetensors(file, load_file(file) | added)


def assert_same_numbers(model, plain):
    expected = plain.logprobs(IDS)
    np.testing.assert_allclose(model.score(IDS).logprobs[1:], expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"activation_function": "gelu"},
        {"scale_attn_by_inverse_layer_idx": True, "layer_norm_epsilon": 0.01},
    ],
    ids=["plain", "exact-gelu", "options"],
)
def test_gpt2(tmp_path, config):
    tiny_models.write_gpt2(tmp_path, tokenizer=False, **config)
    assert_same_numbers(kvfork.load(tmp_path), PlainTransformer(tmp_path))


@pytest.mark.parametrize(
    "config",
    [{}, {"use_parallel_residual": False, "rotary_pct": 1.0, "hidden_act": "gelu_fast"}],
    ids=["pythia", "options"],
)
def test_gpt_neox(tmp_path, config):
    tiny_models.write_gpt_neox(tmp_path, **config)
    assert_same_numbers(kvfork.load(tmp_path), PlainTransformer(tmp_path))


@pytest.mark.parametrize(
    ("config", "vectors"),
    [
        pytest.param({}, {}, id="llama3-rope"),
        pytest.param({"rope_scaling": None, "rms_norm_eps": 0.01}, {}, id="plain-rope"),
        pytest.param({"rope_scaling": {"rope_type": "linear", "factor": 4}}, {}, id="linear-rope"),
        pytest.param({"attention_bias": True}, QKV_BIASES | {"o_proj.bias": 64}, id="biases"),
        pytest.param({"model_type": "mistral", "sliding_window": 45}, {}, id="mistral"),
        pytest.param({"model_type": "qwen2"} | LAST_LAYER_SLIDES, QKV_BIASES, id="qwen2"),
        pytest.param({"model_type": "qwen3"}, HEAD_NORMS, id="qwen3"),
    ],
)
def test_llama_and_its_descendants(tmp_path, config, vectors):
    tiny_models.write_llama(tmp_path, tokenizer=False, **config)
    add_tensors(
        tmp_path,
        {
            f"model.layers.{layer}.self_attn.{name}": (size,)
            for layer in range(2)
            for name, size in vectors.items()
        },
    )
    assert_same_numbers(kvfork.load(tmp_path), PlainTransformer(tmp_path))


def test_a_head_that_differs_from_the_embeddings_is_not_tied(tmp_path):
    tiny_models.write_llama(tmp_path, tokenizer=False, vocab_size=256, eos_token_id=0)
    add_tensors(tmp_path, {"lm_head.weight": (256, 64)})
    assert_same_numbers(kvfork.load(tmp_path), PlainTransformer(tmp_path))


def test_a_lora_reaches_its_module(llama_folder, tmp_path):
    module = "model.layers.1.mlp.up_proj"
    down, up = tiny_models.random_values("A", (4, 64)), tiny_models.random_values("B", (128, 4))
    tensors = {
        f"base_model.model.{module}.lora_A.weight": down,
        f"base_model.model.{module}.lora_B.weight": up,
    }
    tiny_models.write_safetensors(tmp_path / "adapter_model.safetensors", tensors)
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 4, "lora_alpha": 1}')
    plain = PlainTransformer(llama_folder)
    plain.weights[f"{module}.weight"] += up @ down / 4
    assert_same_numbers(kvfork.load(llama_folder, adapter=tmp_path), plain)
