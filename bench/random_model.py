"""Writes a Llama folder of a given shape. Speed does not depend on what the weights are."""

import json
import math
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from bench.shapes import Shape

# Weights repeat one block of noise, which is far quicker than drawing billions. Its length is
# prime, so that no two rows of a matrix are equal.
_NOISE_ELEMENTS = 4_194_301


def random_llama(shape: Shape, parent: Path) -> Path:
    """Returns the folder, and writes it first unless an earlier run did."""
    folder = parent / shape.name
    if not folder.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            draft = Path(scratch, shape.name)
            draft.mkdir()
            (draft / "config.json").write_text(json.dumps(_config(shape), indent=2))
            _write_weights(draft / "model.safetensors", dict(tensor_shapes(shape)))
            if shape.vocab == 256:
                _byte_tokenizer().save(str(draft / "tokenizer.json"))
            draft.rename(folder)
    return folder


def tensor_shapes(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    hidden = shape.hidden
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (shape.kv_width, hidden),
        "self_attn.v_proj": (shape.kv_width, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (shape.mlp, hidden),
        "mlp.up_proj": (shape.mlp, hidden),
        "mlp.down_proj": (hidden, shape.mlp),
    }
    yield "model.embed_tokens.weight", (shape.vocab, hidden)
    for index in range(shape.layers):
        for name, sizes in layer.items():
            yield f"model.layers.{index}.{name}.weight", sizes
    yield "model.norm.weight", (hidden,)


def _config(shape: Shape) -> dict[str, object]:
    """Llama 3.2's settings."""
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "vocab_size": shape.vocab,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.mlp,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_dim,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "eos_token_id": shape.vocab - 1,
        "max_position_embeddings": 131072,
        "rope_theta": 500000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    }


def _write_weights(path: Path, tensors: dict[str, tuple[int, ...]]) -> None:
    header = {}
    end = 0
    for name, sizes in tensors.items():
        begin, end = end, end + 2 * math.prod(sizes)
        header[name] = {"dtype": "BF16", "shape": sizes, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    random = np.random.default_rng(0)
    noise = memoryview(_bfloat16(random.normal(0, 0.02, _NOISE_ELEMENTS)))
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for sizes in tensors.values():
            if len(sizes) == 1:
                file.write(_bfloat16(np.ones(sizes)))
                continue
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
