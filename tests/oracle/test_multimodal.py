"""Checkpoints that also see images: their text part runs, and the rest is passed over."""

from copy import deepcopy

import peft
import pytest
import small_models
import torch
from reference import assert_greedy_matches, assert_mistake_shows, greedy
from test_checkpoints import PROMPT, assert_folder_matches, edit_weights
from transformers import AutoConfig, AutoModelForImageTextToText

import kvfork

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIGLIP = TOWER | {"num_attention_heads": 2, "image_size": 16, "patch_size": 8}
GEMMA4 = TOWER | {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
QWEN = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2}
WRAPPERS = {
    "gemma3": ("gemma3", {"vision_config": SIGLIP, "mm_tokens_per_image": 4}),
    "gemma4": ("gemma4-e2b", {"vision_config": GEMMA4}),
    "qwen3_5": ("qwen3.5", {"vision_config": QWEN | {"out_hidden_size": 96}}),
    "qwen3_5_moe": ("qwen3.5-moe", {"vision_config": QWEN | {"out_hidden_size": 96}}),
}


def build(model_type, tied=True):
    name, fields = WRAPPERS[model_type]
    ties = {"tie_word_embeddings": tied}
    text = small_models.CONFIGS[name] | ties | {"vocab_size": small_models.VOCAB}
    config = AutoConfig.for_model(model_type, **deepcopy(fields | ties | {"text_config": text}))
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
    small_models.randomise(model.named_parameters())
    return model.eval()


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("model_type", WRAPPERS)
def test_the_text_part_loads_as_published(tmp_path, model_type, tied):
    original = build(model_type, tied)
    original.save_pretrained(tmp_path)
    if model_type.startswith("qwen"):
        edit_weights(tmp_path, lambda tensors: tensors | {"mtp.fc.weight": torch.ones(2, 2)})
    assert_folder_matches(tmp_path, original)


def test_a_lora_that_reaches_the_encoder_too_is_merged_into_the_text_part(tmp_path):
    plain = build("gemma3")
    plain.save_pretrained(tmp_path / "model")
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"])
    theirs = peft.get_peft_model(deepcopy(plain), config).eval()
    trained = [(n, p) for n, p in theirs.named_parameters() if p.requires_grad]
    assert any("vision_tower" in name for name, _ in trained)
    small_models.randomise(trained)
    theirs.save_pretrained(tmp_path / "adapter")

    with kvfork.load(tmp_path / "model", adapter=tmp_path / "adapter") as model:
        result = greedy(model, PROMPT)
    assert_greedy_matches(result, theirs, PROMPT)
    assert_mistake_shows(result, plain, PROMPT)
