"""Small random models of each family, made by transformers."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

VOCAB = 500

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}

_GPT2 = {"model_type": "gpt2", "n_embd": 96, "n_head": 3, "n_layer": 3}
_NEOX = {
    "model_type": "gpt_neox",
    "hidden_size": 96,
    "intermediate_size": 176,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
}
_DECODER = {
    "hidden_size": 96,
    "intermediate_size": 176,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 4096,
}
_LLAMA = _DECODER | {"model_type": "llama"}
_MISTRAL = _DECODER | {"model_type": "mistral"}
_QWEN2 = _DECODER | {"model_type": "qwen2"}
_QWEN3 = _DECODER | {"model_type": "qwen3"}
_LAST_LAYERS_SLIDE = {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}

CONFIGS = {
    "small-gpt2": _GPT2,
    "gpt2-options": _GPT2
    | {
        "activation_function": "gelu",
        "n_inner": 200,
        "scale_attn_by_inverse_layer_idx": True,
        "tie_word_embeddings": False,
    },
    "neox": _NEOX,
    # This share of a head is 11 numbers, an odd count.
    "neox-options": _NEOX
    | {
        "use_parallel_residual": False,
        "attention_bias": False,
        "hidden_act": "gelu_fast",
        "tie_word_embeddings": True,
        "rope_parameters": {
            "rope_type": "linear",
            "factor": 2.0,
            "rope_theta": 500.0,
            "partial_rotary_factor": 0.35,
        },
    },
    "llama3.2": _LLAMA
    | {
        "head_dim": 64,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "rope_parameters": LLAMA3_ROPE,
        "tie_word_embeddings": True,
    },
    "llama-untied": _LLAMA | {"num_key_value_heads": 6, "tie_word_embeddings": False},
    "llama-biases": _LLAMA | {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 1},
    "qwen2": _QWEN2,
    "qwen2-sliding": _QWEN2 | _LAST_LAYERS_SLIDE,
    "qwen3": _QWEN3 | {"head_dim": 128, "tie_word_embeddings": True},
    "qwen3-sliding": _QWEN3 | _LAST_LAYERS_SLIDE | {"attention_bias": True},
    "mistral": _MISTRAL | {"sliding_window": None},
    "mistral-window-24": _MISTRAL | {"sliding_window": 24},
    "mistral-window-300": _MISTRAL | {"sliding_window": 300},
}


def build(name, **overrides):
    """The same name gives the same weights, so long as the overrides change no shape."""
    tokens = {"vocab_size": VOCAB, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(**(tokens | CONFIGS[name] | overrides))
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    randomise(model.named_parameters())
    return model.eval()


def randomise(named_parameters, scale=0.12):
    """The usual start (zero biases, unit gains, weights near zero) hides most faults."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in named_parameters:
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data.normal_(1.0 if is_gain else 0.0, scale, generator=generator)
