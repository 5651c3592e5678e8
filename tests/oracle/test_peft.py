"""Adapters as PEFT saves them, against PEFT's own forward pass."""

import math

import peft
import pytest
from reference import (
    assert_close,
    assert_greedy_matches,
    assert_mistake_shows,
    greedy,
    load_theirs,
    logprobs_along,
)
from small_models import BEYOND_LLAMA, randomise
from texts import random_ids

import kvfork

PROMPTS = [random_ids(length, seed=length) for length in (1, 12, 270)]

LEARNED_PREFIXES = {
    "prefix-tuning": (peft.PrefixTuningConfig, {}),
    "projected": (peft.PrefixTuningConfig, {"prefix_projection": True, "encoder_hidden_size": 48}),
    "prompt-tuning": (peft.PromptTuningConfig, {}),
    "p-tuning": (peft.PromptEncoderConfig, {"encoder_hidden_size": 48}),
}

PATTERNS = {
    "target_modules": ["q_proj", "v_proj", "down_proj"],
    "rank_pattern": {"v_proj": 2, "layers.1.self_attn.q_proj": 7},
    "alpha_pattern": {r"layers\.[02]\.mlp\.down_proj": 3, "^model.layers.0.self_attn.v_proj": 20},
}
CONV1D = {"fan_in_fan_out": True}
# Stacked experts are no linear modules, and PEFT refuses Mamba's out_proj.
EVERY_LINEAR_OF_A_LAYER = (
    r".*\.layers\.\d+\.(.*_attn\..*proj.*|conv\..*proj"
    r"|mixer\.(in|[qkvo])_proj|shared_mlp.*linear|fc[12])"
)
LORAS = {
    "llama-default": ("llama3.2", {}),
    "llama-all-linear": ("llama3.2", {"target_modules": "all-linear"}),
    "llama-rslora": ("llama3.2", {"use_rslora": True}),
    "llama-patterns": ("llama3.2", PATTERNS),
    "llama-rslora-patterns": ("llama3.2", PATTERNS | {"use_rslora": True}),
    "llama-one-layer": ("llama3.2", {"layers_to_transform": [1]}),
    "qwen3": ("qwen3", {"target_modules": "all-linear"}),
    **{name: (name, {"target_modules": EVERY_LINEAR_OF_A_LAYER}) for name in BEYOND_LLAMA},
    "experts-all-linear": ("qwen3-moe", {"target_modules": "all-linear"}),
    **{
        f"experts-{name}-{len(parameters)}": (
            name,
            {"target_modules": [], "target_parameters": parameters},
        )
        for name in ("gpt-oss", "qwen3.5-moe")
        for parameters in (["experts.gate_up_proj"], ["experts.gate_up_proj", "experts.down_proj"])
    },
    "neox": ("neox", {"target_modules": "all-linear"}),
    "gpt2-default": ("small-gpt2", CONV1D),
    # attn.c_proj is square, so only the numbers can show a missing transpose.
    "gpt2-all-linear": ("small-gpt2", CONV1D | {"target_modules": "all-linear"}),
    "gpt2-rslora-patterns": (
        "small-gpt2",
        CONV1D
        | {
            "target_modules": ["c_attn", "c_proj"],
            "use_rslora": True,
            "rank_pattern": {"attn.c_proj": 2},
            "alpha_pattern": {"h.1.attn.c_attn": 3},
        },
    ),
    # The published checkpoint has no "transformer." in its names, while its adapters do.
    "published-gpt2": ("gpt2", CONV1D),
}


def save_adapter(pair, config, folder, scale=0.12):
    """Returns the PEFT model. Its adapter is random, since a new one changes nothing."""
    model = peft.get_peft_model(load_theirs(pair.source), config)
    randomise(((n, p) for n, p in model.named_parameters() if p.requires_grad), scale)
    model.eval().save_pretrained(folder)
    return model


@pytest.mark.parametrize("kind", LEARNED_PREFIXES)
@pytest.mark.parametrize("name", ["small-gpt2", "llama3.2", "qwen3"])
def test_a_learned_prefix_matches(twins, name, kind, tmp_path):
    pair, (config, options) = twins(name), LEARNED_PREFIXES[kind]
    config = config(task_type="CAUSAL_LM", num_virtual_tokens=9, **options)
    theirs = save_adapter(pair, config, tmp_path, scale=0.25)

    with pair.ours.load_learned_prefix(tmp_path) as prefix:
        assert len(prefix) == 9
        results = greedy(pair.ours, PROMPTS, prefix=prefix)
    for prompt, result in zip(PROMPTS, results, strict=True):
        assert_greedy_matches(result, theirs, prompt)
    assert_mistake_shows(results[1], pair.theirs, PROMPTS[1])


@pytest.mark.parametrize("name", ["small-gpt2", "llama3.2"])
def test_scoring_straight_after_tuned_keys_lacks_only_the_first_token(twins, name, tmp_path):
    pair, ids = twins(name), random_ids(60)
    config = peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=9)
    theirs = save_adapter(pair, config, tmp_path, scale=0.25)

    with pair.ours.load_learned_prefix(tmp_path) as prefix:
        score = pair.ours.score(ids, prefix=prefix, top_logprobs=1)
        windowed = pair.ours.score(ids, prefix=prefix, window=30)
    expected = logprobs_along(theirs, ids[:1], ids[1:])[range(59), ids[1:]]
    assert math.isnan(score.logprobs[0])
    assert_close(score.logprobs[1:], expected)
    assert [len(top) for top in score.top_logprobs] == [0] + [1] * 59
    assert (len(windowed.logprobs), windowed.logprobs[:30]) == (60, score.logprobs[:30])


def test_rows_with_different_adapters_share_a_call(twins, tmp_path):
    pair, prompt = twins("llama3.2"), PROMPTS[1]
    models, prefixes = [pair.theirs], [None]
    for config, length in [(peft.PrefixTuningConfig, 5), (peft.PromptTuningConfig, 70)]:
        folder = tmp_path / config.__name__
        models += [
            save_adapter(pair, config(task_type="CAUSAL_LM", num_virtual_tokens=length), folder)
        ]
        prefixes += [pair.ours.load_learned_prefix(folder)]
    for theirs, result in zip(
        models, greedy(pair.ours, [prompt] * 3, prefix=prefixes), strict=True
    ):
        assert_greedy_matches(result, theirs, prompt)


@pytest.mark.parametrize("case", LORAS)
def test_a_merged_lora_matches(twins, case, tmp_path):
    name, options = LORAS[case]
    pair = twins(name)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, **options)
    # Granite's multipliers damp an adapter.
    theirs = save_adapter(pair, config, tmp_path, scale=0.2 if "granite" in name else 0.08)

    with kvfork.load(pair.source, dtype="float32", adapter=tmp_path) as model:
        results = greedy(model, PROMPTS)
    for prompt, result in zip(PROMPTS, results, strict=True):
        assert_greedy_matches(result, theirs, prompt)
    assert_mistake_shows(results[1], pair.theirs, PROMPTS[1])


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("use_dora", True),
        ("bias", "all"),
        ("lora_bias", True),
        ("modules_to_save", ["lm_head"]),
        ("trainable_token_indices", [3, 4]),
        ("layer_replication", [(0, 2), (1, 3)]),
        ("alora_invocation_tokens", [3, 4]),
    ],
)
def test_a_lora_option_that_is_not_implemented_is_refused_by_name(twins, option, value, tmp_path):
    pair = twins("llama-biases")
    save_adapter(pair, peft.LoraConfig(task_type="CAUSAL_LM", **{option: value}), tmp_path)
    with pytest.raises(kvfork.ModelError, match=rf"\b{option}\b"):
        kvfork.load(pair.source, adapter=tmp_path)
