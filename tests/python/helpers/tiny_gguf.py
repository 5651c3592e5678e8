"""Writes a small Llama of random blocks with the gguf package, and its dequantised twin."""

import json

import gguf
import numpy as np
import tiny_models
from gguf import GGMLQuantizationType as Type

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["IQ4_NL", "IQ4_XS", "MXFP4"]
_SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 8}
_SIZES |= {"rope_scaling": None, "tie_word_embeddings": False}


def write(folder, types=("Q4_K", "Q6_K", "Q5_0"), *, parts=1, change=lambda writer: None):
    """Returns the first file. The matrices take the types in turn. `folder` becomes the twin."""
    tiny_models.write_llama(folder, **_SIZES)
    config = json.loads((folder / "config.json").read_text())
    modules = {"token_embd": ("model.embed_tokens", config["vocab_size"], 256)}
    modules["output"] = ("lm_head", config["vocab_size"], 256)
    modules["output_norm"] = ("model.norm", 256)
    for layer in range(2):
        for stored, (name, *shape) in {
            "attn_norm": ("input_layernorm", 256),
            "attn_q": ("self_attn.q_proj", 256, 256),
            "attn_k": ("self_attn.k_proj", 64, 256),
            "attn_v": ("self_attn.v_proj", 64, 256),
            "attn_output": ("self_attn.o_proj", 256, 256),
            "ffn_norm": ("post_attention_layernorm", 256),
            "ffn_gate": ("mlp.gate_proj", 512, 256),
            "ffn_up": ("mlp.up_proj", 512, 256),
            "ffn_down": ("mlp.down_proj", 256, 512),
        }.items():
            modules[f"blk.{layer}.{stored}"] = (f"model.layers.{layer}.{name}", *shape)

    split = -(-len(modules) // parts) if parts > 1 else 0
    writer = gguf.GGUFWriter(folder / "tiny.gguf", "llama", split_max_tensors=split)
    _describe(writer, config, json.loads((folder / "tokenizer.json").read_text()))
    twin = {}
    for index, (stored, (name, *shape)) in enumerate(modules.items()):
        if len(shape) == 1:
            values = 1 + tiny_models.random_values(name, shape) / 4
            writer.add_tensor(f"{stored}.weight", values)
        else:
            kind = Type[types[index % len(types)]]
            blocks = _random_blocks(name, kind, *shape)
            writer.add_tensor(f"{stored}.weight", blocks, raw_dtype=kind)
            values = gguf.dequantize(blocks, kind)
        if name.endswith(("q_proj", "k_proj")):  # The file has each rotating pair side by side.
            values = values.reshape(-1, 16, 2, 256).swapaxes(1, 2).reshape(shape)
        twin[f"{name}.weight"] = values
    tiny_models.write_safetensors(folder / "model.safetensors", twin)
    change(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return min(folder.glob("*.gguf"))


def _describe(writer, config, tokenizer):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    plain, specials = list(tokenizer["model"]["vocab"]), tiny_models.LLAMA_SPECIALS
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(plain + specials)
    writer.add_token_types([1] * len(plain) + [3] * len(specials))
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(tiny_models.CHAT_TEMPLATE)


def _random_blocks(key, kind, rows, columns):
    values = tiny_models.random_values(key, (rows, columns)) / 8
    if kind.name in TYPES[:3]:
        return gguf.quantize(values, kind)
    # Any bytes are a block. Its own scales then bring the weights down to size.
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(list(key.encode()))
    blocks = random.integers(0, 256, (rows * columns // weights, size), np.uint8)
    if kind == Type.MXFP4:
        blocks[:, 0] = 120 + blocks[:, 0] % 3
    else:
        first = 208 if kind == Type.Q6_K else 0
        count = 2 if kind.name in ("Q4_1", "Q5_1", "Q4_K", "Q5_K") else 1
        halves = blocks[:, first : first + 2 * count].view(np.float16)
        halves[:] = 1
        peaks = np.abs(gguf.dequantize(blocks, kind)).max(1, keepdims=True)
        halves[:] = random.uniform(-0.2, 0.2, halves.shape) / peaks
    return blocks.reshape(rows, -1)
