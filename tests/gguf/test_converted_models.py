"""Files that llama.cpp's tools made, beside transformers on their dequantised weights."""

import json
from copy import deepcopy

import llama_cpp_tools as tools
import numpy as np
import pytest
import small_models
import torch
from reference import assert_close, logits

import kvfork

TOLERANCE = 0.002
IDS = np.random.default_rng(0).integers(3, small_models.VOCAB, 100).tolist()

# Wide enough for blocks of 256, but not everywhere, so that the fallback types come in too.
_WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 8}
_EXPERTS = {"moe_intermediate_size": 96}
# A file does not record these, so they are the published models'.
_GEMMA = {"query_pre_attn_scalar": 32}
_SIX_LAYERS = ["sliding_attention"] * 5 + ["full_attention"]
_DELTA = {"linear_key_head_dim": 32, "linear_value_head_dim": 64}
_MAMBA = {"mamba_num_heads": 8, "mamba_head_dim": 64, "time_step_limit": (0.0, float("inf"))}
_YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 512}
FAMILIES = {
    "llama3.2": {},
    "llama-biases": {},
    "mistral": {},
    "qwen2": {},
    "qwen3": {},
    "qwen3-moe": _EXPERTS | {"mlp_only_layers": []},
    "qwen3.5": _DELTA,
    "qwen3.5-moe": _DELTA | _EXPERTS | {"shared_expert_intermediate_size": 64},
    "gemma2": _GEMMA,
    "gemma3": _GEMMA | {"num_hidden_layers": 6, "layer_types": _SIX_LAYERS},
    "gemma4-e2b": {"hidden_size_per_layer_input": 32, "global_head_dim": 64},
    "gemma4-a4b": _EXPERTS,
    "phi3": {},
    "phi4-mini": {"num_attention_heads": 16},
    "granite3": {},
    "granite4": {"mamba_n_heads": 8, "shared_intermediate_size": 512},
    "olmo2": {},
    "olmo3": {
        "rope_parameters": {"sliding_attention": {"rope_type": "default"}, "full_attention": _YARN}
    },
    "smollm3": {},
    "gpt-oss": {"swiglu_limit": 7.0},
    "lfm2": {"intermediate_size": 768},
    "nemotron-h": _MAMBA,
    "nemotron-3": _MAMBA
    | _EXPERTS
    | {"moe_shared_expert_intermediate_size": 64, "moe_latent_size": 64},
    "small-gpt2": {"n_embd": 256, "n_head": 8, "n_inner": None},
    "neox": {},
}


def build(name):
    model = small_models.build(name, **({} if name == "small-gpt2" else _WIDE) | FAMILIES[name])
    for parameter in model.parameters():
        parameter.data /= 2 if parameter.ndim > 1 else 1
    return model


def convert(model, folder, **options):
    """With the config spelled as the published checkpoints spell it."""
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    kind = config["model_type"]
    if kind == "gpt2":
        config["n_ctx"] = config["n_positions"]
    if kind == "granitemoehybrid":
        config |= {"layer_types": ["attention"] * 3, "num_experts_per_tok": 0}
    if kind == "nemotron_h":
        letters = {"linear_attention": "M", "full_attention": "*", "mlp": "-", "moe": "E"}
        pattern = "".join(letters[each] for each in config.pop("layers_block_type"))
        config |= {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}
        if "E" not in pattern:
            del config["num_experts_per_tok"]
    (folder / "config.json").write_text(json.dumps(config))
    listed = {"model": {"vocab": [""] * small_models.VOCAB}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(listed))  # Gemma's converter counts these.
    return tools.convert(folder, folder / "model.gguf", tokenizer=False, **options)


def take_weights(model, file, folder):
    """Gives the model the file's matrices. The converter itself says where each weight belongs:
    it is run on a copy whose weights are their own numbers."""
    numbered = deepcopy(model)
    weights = torch.nn.utils.parameters_to_vector(model.parameters())
    assert len(weights) < 2**24
    numbers = torch.arange(len(weights), dtype=torch.float32)
    for name, parameter in numbered.named_parameters():
        own, numbers = numbers[: parameter.numel()], numbers[parameter.numel() :]
        if not name.endswith("A_log"):
            parameter.copy_(own.view_as(parameter))
    places, kinds = tools.tensors(convert(numbered, folder)), set()
    for name, (kind, values) in tools.tensors(file).items():
        if kind != "F32":
            weights[places[name][1].astype(np.int64).ravel()] = torch.tensor(values).ravel()
            kinds.add(kind)
    torch.nn.utils.vector_to_parameters(weights, model.parameters())
    return kinds


def logprobs(file, dtype):
    with kvfork.load(file, dtype=dtype) as ours:
        return ours.branch(IDS, [[token] for token in IDS[1:]]).next_logprobs()


def assert_equals_transformers(file, model):
    expected = logits(model, IDS, len(IDS) - 1).log_softmax(-1)
    assert_close(logprobs(file, "float32"), expected, TOLERANCE)
    return expected.numpy()


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_as_q4_k_m(tmp_path, name):
    model = build(name)
    file = tools.quantise(convert(model, tmp_path / "plain"), tmp_path / "q.gguf", "Q4_K_M")
    original = logits(model, IDS, len(IDS) - 1).log_softmax(-1).numpy()
    assert "Q4_K" in take_weights(model, file, tmp_path / "numbered")
    expected = assert_equals_transformers(file, model)
    # Rounding the activations must cost less than rounding the weights did.
    assert np.abs(logprobs(file, "auto") - expected).mean() < np.abs(original - expected).mean() / 2


@pytest.mark.parametrize(
    "kind",
    [
        "F16",
        "BF16",
        "Q8_0",
        "Q4_0",
        "Q4_1",
        "Q5_0",
        "Q5_1",
        "Q4_K_S",
        "Q5_K_S",
        "Q6_K",
        "IQ4_NL",
        "IQ4_XS",
        "MXFP4_MOE",
    ],
)
def test_each_type_on_llama(tmp_path, kind):
    model = build("llama3.2")
    file = tools.quantise(convert(model, tmp_path / "plain"), tmp_path / "q.gguf", kind, pure=True)
    expected = kind.removesuffix("_S").removesuffix("_MOE")
    assert take_weights(model, file, tmp_path / "numbered") == {expected}
    assert_equals_transformers(file, model)


@pytest.mark.parametrize("name", ["llama-biases", "gemma4-e2b", "gemma4-a4b", "qwen3.5-moe"])
def test_the_converters_fused_and_split_files(tmp_path, name):
    model = build(name)
    convert(model, tmp_path, fuse_qkv=True, fuse_gate_up_exps=True, split_max_tensors=20)
    first, _, *_ = sorted(tmp_path.glob("*.gguf"))
    assert_equals_transformers(first, model)


@pytest.mark.parametrize(
    ("name", "dropped", "added", "renamed"),
    [
        (
            "gemma3",
            "rope.",
            {"vision.block_count": 1, "rope.global.freq_base": 1e6, "final_logit_softcapping": 3.0},
            {},
        ),
        (
            "gpt-oss",
            ("rope.scaling.type", "rope.scaling.yarn"),
            {},
            {"attn_output": "attn_out", "sinks.weight": "sinks", "post_attention_norm": "ffn_norm"},
        ),
        ("qwen3.5", (), {"ssm.v_head_reordered": True}, {"ssm_dt.bias": "ssm_dt"}),
    ],
)
def test_what_ollamas_converter_writes_otherwise(tmp_path, name, dropped, added, renamed):
    """No file of Ollama's is to hand: these differences are those that its source makes up for."""
    model = build(name)
    reader = tools.gguf.GGUFReader(convert(model, tmp_path))
    architecture = reader.fields["general.architecture"].contents()
    writer = tools.gguf.GGUFWriter(tmp_path / "blob", architecture.replace("-", ""))
    for key, field in reader.fields.items():
        start, _, own = key.partition(".")
        if start == architecture and not own.startswith(dropped):
            writer.add_key_value(f"{writer.arch}.{own}", field.contents(), field.types[0])
    for own, value in added.items():
        writer.add_key_value(
            f"{writer.arch}.{own}", value, tools.gguf.GGUFValueType.get_type(value)
        )
    writer.add_tensor("v.patch_embedding.weight", np.ones(32, np.float32))
    for tensor in reader.tensors:
        stored = tensor.name
        for ours, theirs in renamed.items():
            stored = stored.replace(ours, theirs)
        writer.add_tensor(stored, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_equals_transformers(tmp_path / "blob", model)


def test_phis_long_context(tmp_path):
    model, ids = build("phi4-mini"), IDS * 11
    with kvfork.load(convert(model, tmp_path), context_length=2000) as ours:
        found = ours.branch(ids, [[]] * (len(ids) - 2) + [ids[-1:]]).next_logprobs()
    assert_close(found, logits(model, ids, 1).log_softmax(-1), TOLERANCE)
