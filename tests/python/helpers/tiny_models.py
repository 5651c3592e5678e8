"""Writes small random models, as `save_pretrained` would, without torch.

The same arguments give the same bytes with any release of NumPy or tokenizers, so a saved prefix
can be kept in the repository and opened against a model that is rebuilt here.
"""

import functools
import hashlib
import json
import math
from collections import Counter
from itertools import pairwise

import numpy as np

BOS = "<|begin_of_text|>"
END_OF_TEXT = "<|end_of_text|>"
END_OF_MESSAGE = "<|eom_id|>"
END_OF_TURN = "<|eot_id|>"
LLAMA_SPECIALS = [
    BOS,
    END_OF_TEXT,
    "<|start_header_id|>",
    "<|end_header_id|>",
    END_OF_MESSAGE,
    END_OF_TURN,
]
GPT2_END = "<|endoftext|>"

# Like Llama 3.2's: it writes BOS, trims each message, and prints today's date in a system block.
CHAT_TEMPLATE = r"""{{- bos_token }}
{%- set today = date_string if date_string is defined else strftime_now("%d %b %Y") %}
{%- set has_system = messages[0].role == "system" %}
{{- "<|start_header_id|>system<|end_header_id|>\n\nDate: " + today + "\n\n" }}
{{- (messages[0].content | trim if has_system else "") + "<|eot_id|>" }}
{%- for message in (messages[1:] if has_system else messages) %}
    {{- "<|start_header_id|>" + message.role + "<|end_header_id|>\n\n" }}
    {{- message.content | trim + "<|eot_id|>" }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- "<|start_header_id|>assistant<|end_header_id|>\n\n" }}
{%- endif %}
"""

CORPUS = """The old ferry crossed the river on Monday, Tuesday, Wednesday, Thursday and Friday.
She opened the notebook and read it again. We drank some tea in the garden while it snowed.
Who repaired the mill? The miller's daughter repaired the mill in 1874, and the baker sold bread.
The boat is green and the sea is cold. Owls hunt at night. Name a fruit. Say yes. Why not?
The tenant pays the rent, and the lease ends when the harvest is in. Who pays? When does it end?
Document: Question: Answer: Date: system user assistant"""

_MERGES = 250
_LLAMA_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def prose(words, seed=0):
    """A text of that many of the corpus's words; each is one token or a few."""
    choices = CORPUS.split()
    return " ".join(choices[i % len(choices)] for i in _random_integers(f"prose {seed}", words))


def write_gpt2(folder, *, seed=0, dtype="float32", tokenizer=True, script=(), **config):
    """A GPT-2 with 1,024 positions, no BOS and no chat template. `config` overrides config.json.

    After position p, its likeliest token is `script[p]`, whatever came before.
    """
    folder.mkdir(parents=True, exist_ok=True)
    end = len(_train_bpe()[0])
    config = {
        "architectures": ["GPT2LMHeadModel"],
        "model_type": "gpt2",
        "activation_function": "gelu_new",
        "n_embd": 64,
        "n_head": 2,
        "n_layer": 2,
        "n_positions": 1024,
        "layer_norm_epsilon": 1e-5,
        "vocab_size": end + 1,
        "bos_token_id": end,
        "eos_token_id": end,
        "dtype": dtype,
    } | config
    width = config["n_embd"]
    shapes = {
        "wte.weight": (config["vocab_size"], width),
        "wpe.weight": (config["n_positions"], width),
        "ln_f.weight": (width,),
        "ln_f.bias": (width,),
    }
    for layer in range(config["n_layer"]):
        for name, shape in {
            "ln_1": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (width, 4 * width),
            "mlp.c_proj": (4 * width, width),
        }.items():
            shapes[f"h.{layer}.{name}.weight"] = shape
            shapes[f"h.{layer}.{name}.bias"] = shape[-1:]
    tensors = _random_tensors(shapes, seed)
    tensors["wpe.weight"][: len(script)] = 1000 * tensors["wte.weight"][list(script)]
    _write_model(folder, config, tensors)
    if tokenizer:
        _write_json(folder / "tokenizer.json", _tokenizer([GPT2_END], _byte_level(), None))
        names = {"bos_token": GPT2_END, "eos_token": GPT2_END, "tokenizer_class": "GPT2Tokenizer"}
        _write_json(folder / "tokenizer_config.json", names)
    return folder


def write_gpt_neox(folder, **config):
    """A GPT-NeoX with Pythia's traits and no tokenizer."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "model_type": "gpt_neox",
        "hidden_act": "gelu",
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "layer_norm_eps": 1e-5,
        "rotary_emb_base": 10000,
        "rotary_pct": 0.25,
        "use_parallel_residual": True,
        "vocab_size": 256,
        "dtype": "float32",
    } | config
    width, inner = config["hidden_size"], config["intermediate_size"]
    modules = {"gpt_neox.final_layer_norm": (width,)}
    for layer in range(config["num_hidden_layers"]):
        for name, shape in {
            "input_layernorm": (width,),
            "attention.query_key_value": (3 * width, width),
            "attention.dense": (width, width),
            "post_attention_layernorm": (width,),
            "mlp.dense_h_to_4h": (inner, width),
            "mlp.dense_4h_to_h": (width, inner),
        }.items():
            modules[f"gpt_neox.layers.{layer}.{name}"] = shape
    shapes = {f"{module}.weight": shape for module, shape in modules.items()}
    shapes |= {f"{module}.bias": shape[:1] for module, shape in modules.items()}
    for table in ("gpt_neox.embed_in", "embed_out"):
        shapes[f"{table}.weight"] = (config["vocab_size"], width)
    _write_model(folder, config, _random_tensors(shapes, seed=0))
    return folder


def write_llama(folder, *, seed=0, dtype="float32", tokenizer=True, **config):
    """A Llama with 3.2's traits: grouped queries, a tied head, its RoPE, BOS and three end ids."""
    folder.mkdir(parents=True, exist_ok=True)
    ids = {name: i for i, name in enumerate(LLAMA_SPECIALS, start=len(_train_bpe()[0]))}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_act": "silu",
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 256,
        },
        "tie_word_embeddings": True,
        "vocab_size": max(ids.values()) + 1,
        "bos_token_id": ids[BOS],
        "eos_token_id": ids[END_OF_TURN],
        "dtype": dtype,
    } | config
    width, inner = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    shapes = {
        "model.embed_tokens.weight": (config["vocab_size"], width),
        "model.norm.weight": (width,),
    }
    for layer in range(config["num_hidden_layers"]):
        for name, shape in {
            "input_layernorm": (width,),
            "self_attn.q_proj": (queries, width),
            "self_attn.k_proj": (keys, width),
            "self_attn.v_proj": (keys, width),
            "self_attn.o_proj": (width, queries),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (inner, width),
            "mlp.up_proj": (inner, width),
            "mlp.down_proj": (width, inner),
        }.items():
            shapes[f"model.layers.{layer}.{name}.weight"] = shape
    _write_model(folder, config, _random_tensors(shapes, seed))
    ends = [ids[END_OF_TEXT], ids[END_OF_MESSAGE], ids[END_OF_TURN]]
    defaults = {"eos_token_id": ends, "do_sample": True, "temperature": 0.6, "top_p": 0.9}
    _write_json(folder / "generation_config.json", defaults)
    if tokenizer:
        _write_llama_tokenizer(folder, ids[BOS])
    return folder


def write_hybrid(folder, **config):
    """A multimodal Qwen3.5 with the Llama's tokenizer: a DeltaNet layer, then attention."""
    llama = json.loads((write_llama(folder) / "config.json").read_text())
    del llama["architectures"], llama["rope_scaling"], llama["rope_theta"]
    text = llama | {
        "model_type": "qwen3_5_text",
        "layer_types": ["linear_attention", "full_attention"],
        "rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.25},
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
    }
    modules = {
        "embed_tokens": ((llama | config)["vocab_size"], 64),
        "norm": (64,),
        "layers.0.linear_attn.in_proj_qkv": (384, 64),
        "layers.0.linear_attn.in_proj_z": (128, 64),
        "layers.0.linear_attn.in_proj_a": (1, 64),
        "layers.0.linear_attn.in_proj_b": (1, 64),
        "layers.0.linear_attn.conv1d": (384, 1, 4),
        "layers.0.linear_attn.norm": (128,),
        "layers.0.linear_attn.out_proj": (64, 128),
        "layers.1.self_attn.q_proj": (256, 64),
        "layers.1.self_attn.k_proj": (64, 64),
        "layers.1.self_attn.v_proj": (64, 64),
        "layers.1.self_attn.o_proj": (64, 128),
        "layers.1.self_attn.q_norm": (32,),
        "layers.1.self_attn.k_norm": (32,),
    }
    for layer in range(2):
        for name, shape in {
            "input_layernorm": (64,),
            "post_attention_layernorm": (64,),
            "mlp.gate_proj": (128, 64),
            "mlp.up_proj": (128, 64),
            "mlp.down_proj": (64, 128),
        }.items():
            modules[f"layers.{layer}.{name}"] = shape
    shapes = {f"{module}.weight": shape for module, shape in modules.items()}
    shapes |= {f"layers.0.linear_attn.{name}": (1,) for name in ("A_log", "dt_bias")}
    shapes = {f"model.language_model.{name}": shape for name, shape in shapes.items()}
    outer = {"model_type": "qwen3_5", "tie_word_embeddings": True, "dtype": "float32"}
    _write_model(folder, outer | {"text_config": text | config}, _random_tensors(shapes, seed=0))
    return folder


def write_learned_prefix(folder, peft_type, embeddings, **config):
    """A PEFT adapter of type PROMPT_TUNING or PREFIX_TUNING, with one row a virtual token."""
    folder.mkdir(parents=True, exist_ok=True)
    fields = {
        "peft_type": peft_type,
        "task_type": "CAUSAL_LM",
        "num_virtual_tokens": len(embeddings),
    }
    _write_json(folder / "adapter_config.json", fields | config)
    write_safetensors(folder / "adapter_model.safetensors", {"prompt_embeddings": embeddings})
    return folder


def write_safetensors(path, tensors, dtype="float32"):
    """Writes float arrays as "float32", "float16" or "bfloat16", which is cut, not rounded."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, values in tensors.items():
        wide = np.asarray(values, "<f4")
        if dtype == "bfloat16":
            code, raw = "BF16", (wide.view("<u4") >> 16).astype("<u2").tobytes()
        else:
            code, raw = {"float32": "F32", "float16": "F16"}[dtype], wide.astype(dtype).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": code, "shape": wide.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def change_one_weight(folder):
    """Alters the last value in the weight file, and keeps the file's name and size."""
    path = folder / "model.safetensors"
    data = bytearray(path.read_bytes())
    data[-2] ^= 0x10
    path.write_bytes(data)


def edit_json(path, **changes):
    _write_json(path, json.loads(path.read_text(encoding="utf-8")) | changes)


def random_values(key, shape):
    """Float32 values in [-1, 1) that depend only on `key`."""
    integers = _random_integers(key, math.prod(shape))
    return (integers.astype(np.float32) / 32768 - 1).reshape(shape)


def _random_integers(key, count):
    return np.frombuffer(hashlib.shake_128(key.encode()).digest(2 * count), "<u2")


def _write_json(path, value):
    path.write_text(json.dumps(value, indent=1), encoding="utf-8")


def _random_tensors(shapes, seed):
    tensors = {}
    for name, shape in shapes.items():
        # Large enough that the context, not just the last token, decides the output.
        values = random_values(f"{seed} {name}", shape) / 4
        is_norm_gain = len(shape) == 1 and name.endswith("weight")
        tensors[name] = values + 1 if is_norm_gain else values
    return tensors


def _write_model(folder, config, tensors):
    _write_json(folder / "config.json", config)
    write_safetensors(folder / "model.safetensors", tensors, config["dtype"])


def _write_llama_tokenizer(folder, bos_id):
    split = {
        "type": "Split",
        "pattern": {"Regex": _LLAMA_SPLIT},
        "behavior": "Isolated",
        "invert": False,
    }
    pre_tokenizer = {"type": "Sequence", "pretokenizers": [split, _byte_level(use_regex=False)]}
    single = [{"SpecialToken": {"id": BOS, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    add_bos = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {BOS: {"id": BOS, "ids": [bos_id], "tokens": [BOS]}},
    }
    _write_json(folder / "tokenizer.json", _tokenizer(LLAMA_SPECIALS, pre_tokenizer, add_bos))
    settings = {
        "bos_token": BOS,
        "eos_token": END_OF_TURN,
        "chat_template": CHAT_TEMPLATE,
        "tokenizer_class": "PreTrainedTokenizerFast",
    }
    _write_json(folder / "tokenizer_config.json", settings)


def _byte_level(use_regex=True):
    flags = {"add_prefix_space": False, "trim_offsets": False, "use_regex": use_regex}
    return {"type": "ByteLevel"} | flags


def _tokenizer(specials, pre_tokenizer, post_processor):
    vocabulary, merges = _train_bpe()
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": special, "special": True} | flags
            for i, special in enumerate(specials, start=len(vocabulary))
        ],
        "pre_tokenizer": pre_tokenizer,
        "post_processor": post_processor,
        "decoder": _byte_level(),
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }


@functools.cache
def _train_bpe():
    """Byte-level BPE on the corpus. Token i is byte i, for i below 256."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    spare = iter(range(256, 512))
    alphabet = [chr(byte if byte in visible else next(spare)) for byte in range(256)]
    spaced = [f" {word.strip('.,?:')}" for word in CORPUS.split()]
    words = [[alphabet[byte] for byte in word.encode()] for word in [*spaced, "\n\n", "    "]]
    vocabulary, merges = {symbol: i for i, symbol in enumerate(alphabet)}, []
    while len(merges) < _MERGES:
        counts = Counter(pair for word in words for pair in pairwise(word))
        if not counts:
            break
        left, right = counts.most_common(1)[0][0]
        merges.append([left, right])
        vocabulary.setdefault(left + right, len(vocabulary))
        for word in words:
            for i in range(len(word) - 1):
                if word[i : i + 2] == [left, right]:
                    word[i : i + 2] = [left + right]
    return vocabulary, merges
