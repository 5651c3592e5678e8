"""Small random models of each family, made by transformers."""

from copy import deepcopy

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


def _layers(*kinds):
    return {"num_hidden_layers": len(kinds), "layer_types": list(kinds)}


def _factors(count, most):
    return torch.linspace(1, most, count).tolist()


_SLIDING, _FULL, _LINEAR = "sliding_attention", "full_attention", "linear_attention"
_WHOLE_HEADS = {key: value for key, value in _DECODER.items() if key != "head_dim"}
_GEMMA = _DECODER | {"sliding_window": 40, "query_pre_attn_scalar": 24}
_GEMMA4 = _DECODER | {
    "model_type": "gemma4_text",
    "sliding_window": 40,
    "vocab_size_per_layer_input": VOCAB,
    "final_logit_softcapping": 5.0,
}
_PHI = _WHOLE_HEADS | {"model_type": "phi3", "pad_token_id": 0}
_GRANITE = _WHOLE_HEADS | {
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.125,
    "residual_multiplier": 0.22,
    "logits_scaling": 4.0,
    "tie_word_embeddings": True,
}
_OPT = {
    "model_type": "opt",
    "hidden_size": 96,
    "ffn_dim": 176,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
}
_YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 512}
_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 40}
_QWEN3_5 = (
    _DECODER
    | _layers(_LINEAR, _FULL, _LINEAR)
    | {
        "model_type": "qwen3_5_text",
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 24,
        "linear_value_head_dim": 40,
        "tie_word_embeddings": True,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_section": [2, 1, 1],
            "mrope_interleaved": True,
        },
    }
)
_NEMOTRON = {key: value for key, value in _DECODER.items() if key != "num_hidden_layers"} | {
    "model_type": "nemotron_h",
    "mamba_num_heads": 6,
    "mamba_head_dim": 24,
    "ssm_state_size": 16,
    "n_groups": 2,
    "chunk_size": 32,
}

# Each has the options of the published checkpoints that its name recalls.
BEYOND_LLAMA = {
    # These caps are low enough to bite.
    "gemma2": _GEMMA
    | {"model_type": "gemma2", "attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0},
    "gemma3": _GEMMA
    | _layers(_SLIDING, _FULL, _SLIDING)
    | {
        "model_type": "gemma3_text",
        "rope_parameters": {
            _SLIDING: {"rope_type": "default", "rope_theta": 1e4},
            _FULL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        },
    },
    "gemma4-e2b": _GEMMA4
    | _layers(_SLIDING, _FULL, _SLIDING, _SLIDING, _FULL)
    | {
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "global_head_dim": 512,
        "hidden_size_per_layer_input": 20,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
    },
    "gemma4-a4b": _GEMMA4
    | _layers(_SLIDING, _FULL)
    | {
        "global_head_dim": 64,
        "num_global_key_value_heads": 1,
        "attention_k_eq_v": True,
        "hidden_size_per_layer_input": 0,
        "use_bidirectional_attention": "vision",
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 2,
        "moe_intermediate_size": 40,
    },
    "phi3": _PHI | {"sliding_window": 40},
    "phi4-mini": _PHI
    | {
        "original_max_position_embeddings": 1024,
        "tie_word_embeddings": True,
        "rope_parameters": {
            "rope_type": "longrope",
            "partial_rotary_factor": 0.75,
            "short_factor": _factors(6, 2),
            "long_factor": _factors(6, 30),
        },
    },
    "granite3": _GRANITE | {"model_type": "granite"},
    "granite4": _GRANITE
    | _layers(_FULL, _FULL, _FULL)
    | {
        "model_type": "granitemoehybrid",
        "num_local_experts": 0,
        "shared_intermediate_size": 144,
        "position_embedding_type": "rope",
        "mamba_n_heads": 6,
    },
    "olmo2": _WHOLE_HEADS | {"model_type": "olmo2"},
    "olmo3": _WHOLE_HEADS
    | _layers(_SLIDING, _FULL, _SLIDING)
    | {
        "model_type": "olmo3",
        "sliding_window": 40,
        "rope_parameters": {
            _SLIDING: {"rope_type": "default"},
            _FULL: _YARN | {"attention_factor": 1.2},
        },
    },
    "smollm3": _WHOLE_HEADS
    | {"model_type": "smollm3", "no_rope_layer_interval": 2, "pad_token_id": 0},
    "opt": _OPT,
    "opt-350m": _OPT | {"word_embed_proj_dim": 48, "do_layer_norm_before": False},
    "qwen3-moe": _DECODER
    | _EXPERTS
    | {"model_type": "qwen3_moe", "norm_topk_prob": True, "mlp_only_layers": [1]},
    "qwen3-moe-options": _DECODER
    | _EXPERTS
    | {"model_type": "qwen3_moe", "decoder_sparse_step": 2, "rope_parameters": _YARN},
    "gpt-oss": _DECODER
    | {
        "model_type": "gpt_oss",
        "num_local_experts": 6,
        "num_experts_per_tok": 2,
        "sliding_window": 40,
        "swiglu_limit": 1.5,
        "rope_parameters": _YARN | {"truncate": False},
    },
    "lfm2": _WHOLE_HEADS
    | _layers("conv", _FULL, "conv")
    | {"model_type": "lfm2", "block_multiple_of": 16},
    "qwen3.5": _QWEN3_5,
    "qwen3.5-moe": _QWEN3_5
    | _EXPERTS
    | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 56},
    "nemotron-h": _NEMOTRON | {"hybrid_override_pattern": "M-*M", "time_step_limit": (0.3, 1.5)},
    "nemotron-3": _NEMOTRON
    | {
        "hybrid_override_pattern": "ME*E",
        "n_routed_experts": 6,
        "n_group": 3,
        "topk_group": 2,
        "routed_scaling_factor": 2.5,
        "moe_intermediate_size": 40,
        "moe_shared_expert_intermediate_size": 56,
        "moe_latent_size": 48,
    },
}

CONFIGS = BEYOND_LLAMA | {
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
    config = AutoConfig.for_model(**deepcopy(tokens | CONFIGS[name] | overrides))
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, **attention_for(config))
    randomise(model.named_parameters())
    randomise((n, b) for n, b in model.named_buffers() if n.endswith(("scalar", "correction_bias")))
    return model.eval()


def attention_for(config):
    """The faster kinds leave out Gemma 2's cap."""
    return {"attn_implementation": "eager"} if config.model_type == "gemma2" else {}


def randomise(named_parameters, scale=0.12):
    """The usual start (zero biases, unit gains, weights near zero) hides most faults."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in named_parameters:
        is_gain = parameter.ndim == 1 and name.endswith(("weight", "scale", "scalar", ".D"))
        parameter.data.normal_(1.0 if is_gain else 0.0, scale, generator=generator)
        if name.endswith("A_log"):  # From a head that remembers a whole text to one that forgets.
            parameter.data += torch.linspace(-7, 1, len(parameter))
