"""Whatever in a model's folder changes transformers' result is honoured, or refused by name."""

import json

import peft
import pytest
import small_models
import torch
from reference import assert_greedy_matches, assert_mistake_shows, greedy, load_theirs, logits
from test_checkpoints import PROMPT, assert_folder_matches, edit_config, edit_weights
from test_peft import save_adapter
from tiny_models import edit_json

import kvfork


def differ(first, second):
    return (logits(first, PROMPT, 50) - logits(second, PROMPT, 50)).abs().max() > 0.01


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("small-gpt2", {"num_attention_heads": 6}),
        ("small-gpt2", {"n_layer": 1, "num_hidden_layers": 3}),
        ("small-gpt2", {"n_embd": 48, "hidden_size": 96}),
        ("small-gpt2", {"n_positions": 8, "max_position_embeddings": 1024}),
        ("small-gpt2", {"scale_attn_weights": False}),
        ("small-gpt2", {"reorder_and_upcast_attn": True, "n_ctx": 8, "is_causal": True}),
        ("llama3.2", {"original_max_position_embeddings": 64}),
        ("llama3.2", {"sliding_window": 8, "pretraining_tp": 2}),
        ("llama3.2", {"transformers_weights": "model.safetensors"}),
        ("mistral-window-24", {"layer_types": ["sliding_attention", *["full_attention"] * 2]}),
    ],
    ids=str,
)
def test_a_config_key_means_what_it_does_in_transformers(tmp_path, name, fields):
    small_models.build(name).save_pretrained(tmp_path)
    edit_config(tmp_path, **fields)
    assert_folder_matches(tmp_path)


@pytest.mark.parametrize("name", ["small-gpt2", "llama3.2", "mistral", "qwen2", "qwen3"])
def test_a_model_that_is_not_causal_is_refused(tmp_path, name):
    causal = small_models.build(name)
    causal.save_pretrained(tmp_path)
    edit_config(tmp_path, is_causal=False)
    assert differ(load_theirs(tmp_path), causal)
    with pytest.raises(kvfork.ModelError, match="is_causal"):
        kvfork.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "buffers"),
    [
        ("small-gpt2", ["transformer.h.0.attn.bias", "transformer.h.1.attn.masked_bias"]),
        ("llama3.2", ["model.layers.0.self_attn.rotary_emb.inv_freq", "model.position_ids"]),
    ],
)
def test_saved_buffers_change_nothing(tmp_path, name, buffers):
    original = small_models.build(name)
    original.save_pretrained(tmp_path)
    extra = {buffer: torch.ones(32, dtype=torch.uint8) for buffer in buffers}
    edit_weights(tmp_path, lambda weights: weights | extra)
    assert not differ(load_theirs(tmp_path), original)
    assert_folder_matches(tmp_path, original)


@pytest.mark.parametrize("name", ["llama3.2", "qwen3"])
def test_a_lora_in_the_models_folder_is_applied(twins, tmp_path, name):
    pair = twins(name)
    pair.theirs.save_pretrained(tmp_path)
    save_adapter(pair, peft.LoraConfig(task_type="CAUSAL_LM"), tmp_path)
    assert_folder_matches(tmp_path)
    with kvfork.load(tmp_path) as inside, kvfork.load(tmp_path, adapter=tmp_path) as named:
        assert inside.info().fingerprint == named.info().fingerprint
        assert_mistake_shows(greedy(inside, PROMPT), pair.theirs, PROMPT)


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": r".*\.[01]\.self_attn\.(q|o)_proj"},
        {"target_modules": "all-linear", "exclude_modules": ["mlp.up_proj"]},
        {"exclude_modules": r"model\.layers\.0\..*"},
        {"layers_to_transform": 0},
        {"layers_to_transform": [0, 2], "layers_pattern": ["h", "layers"]},
        {"target_modules": ["model.layers.0.mlp.up_proj", "q_proj"], "layers_to_transform": [1]},
    ],
    ids=str,
)
def test_each_way_to_choose_a_loras_modules_loads(twins, tmp_path, options):
    pair = twins("llama3.2")
    theirs = save_adapter(pair, peft.LoraConfig(task_type="CAUSAL_LM", **options), tmp_path)
    with kvfork.load(pair.source, adapter=tmp_path) as model:
        assert_greedy_matches(greedy(model, PROMPT), theirs, PROMPT)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("target_modules", ["q_proj", "proj"]),
        ("target_modules", r".*\.q_proj|v_proj"),
        ("exclude_modules", ["layers.1.self_attn.v_proj"]),
        ("exclude_modules", r".*\.o_proj"),
        ("layers_to_transform", 0),
        ("layers_to_transform", [1, 2]),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Found unexpected adapter keys")
def test_a_lora_weight_that_peft_would_drop_is_refused(twins, tmp_path, key, value):
    pair, modules = twins("llama3.2"), ["q_proj", "v_proj", "o_proj"]
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=modules)
    whole = save_adapter(pair, config, tmp_path)
    edit_json(tmp_path / "adapter_config.json", **{key: value})
    assert differ(peft.PeftModel.from_pretrained(load_theirs(pair.source), tmp_path), whole)
    with pytest.raises(kvfork.ModelError, match=rf"layers\.\d\.self_attn\.._proj, which {key}"):
        kvfork.load(pair.source, adapter=tmp_path)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma3", "use_bidirectional_attention", True),
        ("gemma3", "hidden_activation", "relu"),
        ("gemma4-a4b", "use_bidirectional_attention", "all"),
        ("gemma4-a4b", "per_layer_config", {"1": {"sliding_window": 9}}),
        ("gemma4-a4b", "per_layer_config", {"first": {"head_dim": 32}}),
        ("gpt-oss", "quantization_config", {"quant_method": "awq"}),
        ("gpt-oss", "swiglu_alpha", 1.0),
        ("granite4", "layer_types", ["attention", "mamba", "attention"]),
        ("granite4", "num_local_experts", 4),
        ("nemotron-h", "mamba_hidden_act", "gelu"),
        ("opt", "layer_norm_elementwise_affine", False),
        ("qwen3.5", "layer_types", ["linear_attention", "full_attention", "conv"]),
        ("qwen3.5", "linear_num_value_heads", 5),
        ("qwen3-moe", "num_experts_per_tok", 7),
    ],
)
def test_an_option_that_is_not_implemented_is_named_from_the_config_alone(
    tmp_path, name, key, value
):
    small_models.build(name).config.save_pretrained(tmp_path)
    edit_config(tmp_path, **{key: value})
    with pytest.raises(kvfork.ModelError, match=key):
        kvfork.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("qwen3-moe", ("num_experts", "num_local_experts")),
        ("gpt-oss", ("num_experts", "num_local_experts")),
        ("nemotron-h", ("n_groups", "mamba_n_groups")),
        ("nemotron-h", ("time_step_limit", "mamba_dt_limit")),
    ],
)
def test_two_spellings_of_a_key_give_one_fingerprint(tmp_path, name, keys):
    small_models.build(name).save_pretrained(tmp_path)
    path = tmp_path / "config.json"
    config = json.loads(path.read_text())
    value, *_ = [config.pop(key) for key in keys if key in config]
    fingerprints = set()
    for key in keys:
        path.write_text(json.dumps(config | {key: value}))
        with kvfork.load(tmp_path) as ours:
            fingerprints.add(ours.info().fingerprint)
    assert len(fingerprints) == 1
