"""The ways in which one model can be saved."""

import json

import pytest
import small_models
import torch
from reference import assert_greedy_matches, greedy, load_theirs
from safetensors.torch import load_file, save_file
from small_models import LLAMA3_ROPE
from texts import random_ids
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import kvfork

PROMPT = random_ids(400)
SCALING = {key: value for key, value in LLAMA3_ROPE.items() if key != "rope_theta"}
OLDEST_SCALING = {key.removeprefix("rope_"): value for key, value in SCALING.items()}


def assert_folder_matches(folder, theirs=None):
    with kvfork.load(folder, dtype="float32") as model:
        assert_greedy_matches(greedy(model, PROMPT), theirs or load_theirs(folder), PROMPT)


def edit_config(folder, without=(), **fields):
    path = folder / "config.json"
    config = json.loads(path.read_text()) | fields
    for key in without:
        del config[key]
    path.write_text(json.dumps(config))


def edit_weights(folder, edit):
    path = folder / "model.safetensors"
    save_file(edit(load_file(path)), path, metadata={"format": "pt"})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["small-gpt2", "llama3.2", "llama-biases", "qwen3", "neox"])
def test_narrow_weights_are_widened_exactly(tmp_path, name, dtype):
    small_models.build(name).to(dtype).save_pretrained(tmp_path)
    assert {tensor.dtype for tensor in load_file(tmp_path / "model.safetensors").values()} == {
        dtype
    }
    assert_folder_matches(tmp_path)


@pytest.mark.parametrize("name", ["small-gpt2", "llama-untied"])
def test_shards(tmp_path, name):
    small_models.build(name).save_pretrained(tmp_path, max_shard_size="300KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 3
    assert_folder_matches(tmp_path)


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"rope_parameters": LLAMA3_ROPE}, id="v5"),
        pytest.param({"rope_theta": 500000, "rope_scaling": SCALING}, id="v4"),
        pytest.param({"rope_theta": 500000.0, "rope_scaling": OLDEST_SCALING}, id="v4-type"),
        pytest.param({"rope_theta": 10000.0, "rope_parameters": LLAMA3_ROPE}, id="both"),
    ],
)
def test_each_spelling_of_rope_means_the_same(tmp_path, fields):
    original = small_models.build("llama3.2")
    original.save_pretrained(tmp_path)
    edit_config(tmp_path, without=["rope_parameters"])
    edit_config(tmp_path, **fields)
    assert_folder_matches(tmp_path, original)
    assert_folder_matches(tmp_path)


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("llama-untied", ["num_key_value_heads", "rope_parameters", "rms_norm_eps"]),
        ("llama-untied", ["tie_word_embeddings", "hidden_act", "attention_bias", "mlp_bias"]),
        ("small-gpt2", ["activation_function", "layer_norm_epsilon", "n_inner"]),
        ("qwen3", ["head_dim", "layer_types"]),
        ("qwen2-sliding", ["layer_types"]),
        ("gemma2", ["layer_types", "attn_logit_softcapping", "query_pre_attn_scalar"]),
        ("gemma3", ["layer_types", "rope_parameters", "tie_word_embeddings"]),
        ("gemma4-e2b", ["per_layer_config", "rope_parameters"]),
        ("gpt-oss", ["layer_types", "rope_parameters", "swiglu_limit", "attention_bias"]),
        ("granite3", ["attention_multiplier", "logits_scaling"]),
        ("olmo3", ["layer_types", "rope_parameters", "rms_norm_eps"]),
        ("smollm3", ["no_rope_layers", "layer_types", "rope_parameters", "tie_word_embeddings"]),
        ("nemotron-3", ["norm_topk_prob", "routed_scaling_factor", "time_step_limit"]),
    ],
)
def test_missing_settings_take_transformers_defaults(tmp_path, name, missing):
    small_models.build(name).save_pretrained(tmp_path)
    edit_config(tmp_path, without=missing)
    assert_folder_matches(tmp_path)


YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 512}
FACTORS = {"short_factor": [1.0, 1.1, 1.3, 1.5, 2.0, 3.0], "long_factor": [9.0] * 6}


@pytest.mark.parametrize(
    ("name", "without", "fields"),
    [
        (
            "gemma3",
            ["rope_parameters", "layer_types"],
            {
                "rope_theta": 2e5,
                "rope_local_base_freq": 300.0,
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
                "sliding_window_pattern": 2,
            },
        ),
        ("olmo3", ["rope_parameters"], {"rope_theta": 1e4, "rope_scaling": YARN}),
        ("gpt-oss", ["rope_parameters"], {"rope_theta": 9e4, "rope_scaling": YARN}),
        ("qwen2", ["rope_parameters"], {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
        ("qwen2", ["rope_parameters"], {"rope_scaling": YARN | {"mscale": 2, "mscale_all_dim": 1}}),
        (
            "phi4-mini",
            ["rope_parameters"],
            {"partial_rotary_factor": 0.75, "rope_scaling": {"type": "su"} | FACTORS},
        ),
        ("granite4", [], {"layer_types": ["attention"] * 3, "position_embedding_type": "nope"}),
        (
            "lfm2",
            ["layer_types", "intermediate_size"],
            {"full_attn_idxs": [1], "block_ff_dim": 176},
        ),
        ("nemotron-h", ["layers_block_type"], {"hybrid_override_pattern": "M-*M"}),
        ("nemotron-h", [], {"time_step_limit": [0.0, float("inf")]}),
    ],
)
def test_a_config_as_transformers_4_wrote_it(tmp_path, name, without, fields):
    small_models.build(name).save_pretrained(tmp_path)
    edit_config(tmp_path, without=without, **fields)
    assert_folder_matches(tmp_path)


@pytest.mark.parametrize("name", ["qwen3-moe", "qwen3.5-moe", "nemotron-3"])
def test_experts_may_be_stacked_or_come_one_by_one(tmp_path, name):
    original = small_models.build(name)
    for as_published in (True, False):
        original.save_pretrained(tmp_path, save_original_format=as_published)
        names = load_file(tmp_path / "model.safetensors")
        assert any(".experts.0." in each for each in names) == as_published
        assert_folder_matches(tmp_path, original)


def test_gpt_oss_keeps_its_mxfp4_experts(tmp_path):
    model = small_models.build("gpt-oss", intermediate_size=160)
    model.save_pretrained(tmp_path)
    tensors, generator = load_file(tmp_path / "model.safetensors"), torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        if name.endswith("_proj"):
            experts, inputs, outputs = tensors.pop(name).shape
            shape, options = (
                (experts, outputs, inputs // 32),
                {"dtype": torch.uint8, "generator": generator},
            )
            blocks = tensors[f"{name}_blocks"] = torch.randint(0, 256, (*shape, 16), **options)
            scales = tensors[f"{name}_scales"] = torch.randint(120, 123, shape, **options)
            parameter.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
    save_file(tensors, tmp_path / "model.safetensors")
    edit_config(tmp_path, quantization_config={"quant_method": "mxfp4"})
    with kvfork.load(tmp_path, dtype="float32") as ours:
        assert ours.info().weights == "MXFP4, float32"
        assert_greedy_matches(greedy(ours, PROMPT), model, PROMPT)


def test_qwen_ignores_a_window_that_is_switched_off(tmp_path):
    small_models.build("qwen2").save_pretrained(tmp_path)
    window = {"sliding_window": 16, "max_window_layers": 0, "use_sliding_window": False}
    edit_config(tmp_path, without=["layer_types"], **window)
    assert_folder_matches(tmp_path)


def test_a_tied_model_may_store_only_its_head(tmp_path):
    original = small_models.build("llama3.2")
    original.save_pretrained(tmp_path)
    rename = {"model.embed_tokens.weight": "lm_head.weight"}
    edit_weights(tmp_path, lambda weights: {rename.get(k, k): v for k, v in weights.items()})
    assert_folder_matches(tmp_path, original)


def test_a_stored_head_that_differs_beats_the_tied_flag(tmp_path):
    small_models.build("llama-untied").save_pretrained(tmp_path)
    edit_config(tmp_path, tie_word_embeddings=True)
    assert_folder_matches(tmp_path)


def test_neox_as_older_releases_saved_it(tmp_path):
    small_models.build("neox").save_pretrained(tmp_path)
    edit_config(tmp_path, without=["rope_parameters"], rotary_pct=0.5, rotary_emb_base=300)
    masks = {
        "gpt_neox.layers.0.attention.bias": torch.ones(1, 1, 8, 8, dtype=torch.uint8),
        "gpt_neox.layers.0.attention.masked_bias": torch.tensor(-1e9),
    }
    edit_weights(
        tmp_path,
        lambda tensors: masks | {k.replace("lm_head", "embed_out"): v for k, v in tensors.items()},
    )
    assert_folder_matches(tmp_path)
