"""Writes a model folder of a given shape, with random weights."""

import json
import math
import struct
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from bench.shapes import DELTA_HEAD, Shape

# Weights repeat one block of noise, which is far quicker than drawing billions. Its length is
# prime, so that no two rows of a matrix are equal.
_NOISE_ELEMENTS = 4_194_301

# What each family's published config has, apart from its sizes.
_SETTINGS: dict[str, dict[str, object]] = {
    "llama": {
        "architectures": ["LlamaForCausalLM"],
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    },
    "gemma3_text": {
        "architectures": ["Gemma3ForCausalLM"],
        "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": 256,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
    },
    "qwen3_5_text": {
        "architectures": ["Qwen3_5ForCausalLM"],
        "hidden_act": "silu",
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": DELTA_HEAD,
        "linear_value_head_dim": DELTA_HEAD,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_section": [11, 11, 10],
            "mrope_interleaved": True,
        },
    },
    "qwen3_moe": {
        "architectures": ["Qwen3MoeForCausalLM"],
        "hidden_act": "silu",
        "norm_topk_prob": True,
        "rope_theta": 1e6,
    },
}

_Tensors = dict[str, tuple[int, ...]]


def random_model(shape: Shape, parent: Path) -> Path:
    """Returns the folder, and writes it first unless an earlier run did."""
    folder = parent / shape.name
    if not folder.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            draft = Path(scratch, shape.name)
            draft.mkdir()
            (draft / "config.json").write_text(json.dumps(_config(shape), indent=2))
            _write_weights(draft / "model.safetensors", shape)
            if shape.vocab == 256:
                _byte_tokenizer().save(str(draft / "tokenizer.json"))
            draft.rename(folder)
    return folder


def tensor_shapes(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    norms = ["post_attention"]
    if shape.family == "gemma3_text":
        norms += ["pre_feedforward", "post_feedforward"]
    yield "model.embed_tokens.weight", (shape.vocab, shape.hidden)
    for index in range(shape.layers):
        recurrent = shape.delta_heads and (index + 1) % shape.period
        layer: _Tensors = {"input_layernorm.weight": (shape.hidden,)}
        layer |= _delta_net(shape) if recurrent else _attention(shape)
        layer |= {f"{norm}_layernorm.weight": (shape.hidden,) for norm in norms}
        for name, sizes in (layer | _mlp(shape)).items():
            yield f"model.layers.{index}.{name}", sizes
    yield "model.norm.weight", (shape.hidden,)


def _attention(shape: Shape) -> _Tensors:
    found: _Tensors = {
        "q_proj": (shape.query_width, shape.hidden),
        "k_proj": (shape.kv_width, shape.hidden),
        "v_proj": (shape.kv_width, shape.hidden),
        "o_proj": (shape.hidden, shape.heads * shape.head_dim),
    }
    if shape.family != "llama":
        found |= {"q_norm": (shape.head_dim,), "k_norm": (shape.head_dim,)}
    return {f"self_attn.{name}.weight": sizes for name, sizes in found.items()}


def _delta_net(shape: Shape) -> _Tensors:
    heads, width = shape.delta_heads, shape.delta_heads * DELTA_HEAD
    return {
        "linear_attn.in_proj_qkv.weight": (3 * width, shape.hidden),
        "linear_attn.in_proj_z.weight": (width, shape.hidden),
        "linear_attn.in_proj_b.weight": (heads, shape.hidden),
        "linear_attn.in_proj_a.weight": (heads, shape.hidden),
        "linear_attn.conv1d.weight": (3 * width, 1, 4),
        "linear_attn.A_log": (heads,),
        "linear_attn.dt_bias": (heads,),
        "linear_attn.norm.weight": (DELTA_HEAD,),
        "linear_attn.out_proj.weight": (shape.hidden, width),
    }


def _mlp(shape: Shape) -> _Tensors:
    wide, narrow = (shape.mlp, shape.hidden), (shape.hidden, shape.mlp)
    one: _Tensors = {"gate_proj.weight": wide, "up_proj.weight": wide, "down_proj.weight": narrow}
    if shape.experts == 1:
        return {f"mlp.{name}": sizes for name, sizes in one.items()}
    each = {f"mlp.experts.{i}.{name}": one[name] for i in range(shape.experts) for name in one}
    return {"mlp.gate.weight": (shape.experts, shape.hidden), **each}


def _config(shape: Shape) -> dict[str, object]:
    config: dict[str, object] = {
        "model_type": shape.family,
        "torch_dtype": "bfloat16",
        "vocab_size": shape.vocab,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.mlp,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_dim,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": True,
        "eos_token_id": shape.vocab - 1,
        "max_position_embeddings": 131072,
    }
    if shape.window:
        config |= {"sliding_window": shape.window, "sliding_window_pattern": shape.period}
    if shape.delta_heads:
        config["linear_num_key_heads"] = config["linear_num_value_heads"] = shape.delta_heads
        period = ["linear_attention"] * (shape.period - 1) + ["full_attention"]
        config["layer_types"] = period * shape.full_layers
    if shape.experts > 1:
        config |= {"num_experts": shape.experts, "num_experts_per_tok": shape.chosen}
        config["moe_intermediate_size"] = shape.mlp
    return config | _SETTINGS[shape.family]


def _deviation(shape: Shape, name: str, inputs: int) -> float:
    """With 0.02 throughout, all tokens would soon look alike, and choose the same experts."""
    if shape.family == "llama" or "embed_tokens" in name:
        return 0.02
    gain = 1.0
    if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight")):
        # Small beside the embedding, or rounding would grow until engines gave other tokens.
        gain = 1.0 if shape.family == "gemma3_text" else 0.007  # Gemma's norms see to it.
    elif name.endswith("mlp.gate.weight"):
        gain = 2.5  # The last of the chosen experts then weighs little, so a near tie does no harm.
    return gain / math.sqrt(inputs)


def _vector(shape: Shape, name: str, size: int, random: np.random.Generator) -> np.ndarray:
    if name.endswith("A_log"):
        return np.log(random.uniform(1, 16, size))
    if name.endswith("dt_bias"):  # Its softplus lies between 0.001 and 0.1.
        return np.log(np.expm1(10 ** random.uniform(-3, -1, size)))
    scale = np.ones(size)
    if shape.family == "llama" or "linear_attn" in name:
        return scale
    if name == "model.norm.weight":  # Or the tied head would only repeat the last token.
        scale = random.choice([-1.0, 1.0], size)
    elif "q_norm" in name:  # Attention then picks a few tokens, and so the document matters.
        scale *= 3
    elif shape.family == "gemma3_text" and ".post_" in name:
        scale *= 0.1
    return scale if shape.family == "qwen3_moe" else scale - 1  # The others multiply by 1 + w.


def _write_weights(path: Path, shape: Shape) -> None:
    tensors = dict(tensor_shapes(shape))
    header = {}
    end = 0
    for name, sizes in tensors.items():
        begin, end = end, end + 2 * math.prod(sizes)
        header[name] = {"dtype": "BF16", "shape": sizes, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    random = np.random.default_rng(0)
    normal = random.standard_normal(_NOISE_ELEMENTS)
    noise_of = cache(lambda deviation: memoryview(_bfloat16(deviation * normal)))
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, sizes in tensors.items():
            if len(sizes) == 1:
                file.write(_bfloat16(_vector(shape, name, sizes[0], random)))
                continue
            noise = noise_of(_deviation(shape, name, sizes[-1]))
            left = 2 * math.prod(sizes)
            start = 2 * int(random.integers(_NOISE_ELEMENTS))
            while left:
                left -= file.write(noise[start : start + left])
                start = 0


def _bfloat16(values: np.ndarray) -> bytes:
    return (values.astype(np.float32).view(np.uint32) >> 16).astype("<u2").tobytes()


def _byte_tokenizer() -> Tokenizer:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
