"""`embed`, against sentence-transformers, on folders that it saved."""

import json

import pytest
import small_models
import torch
from reference import assert_close
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules as models
from tokenizers import processors

import kvfork

TEXTS = ["Owls hunt at night.", "Why?", "The miller's daughter repaired the mill in 1874. " * 9]
INSTRUCTION = "Instruct: Find the passage that answers the question.\nQuery:"


def save_embedder(twins, folder, *more, pooling="lasttoken", include_prompt=True, **options):
    """As Qwen3-Embedding is: bare, and with a tokenizer that ends each text with a token."""
    tokenizer = type(twins("gpt2").tokenizer).from_pretrained(twins("gpt2").source)
    tokenizer.pad_token = end = tokenizer.eos_token
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        f"$A {end}", special_tokens=[(end, tokenizer.eos_token_id)]
    )
    bare = small_models.build("qwen3", vocab_size=len(tokenizer), tie_word_embeddings=False).model
    bare.save_pretrained(folder / "bare")
    tokenizer.save_pretrained(folder / "bare")
    pooler = models.Pooling(96, pooling_mode=pooling, include_prompt=include_prompt)
    modules = [models.Transformer(str(folder / "bare")), pooler, *more]
    SentenceTransformer(modules=modules, device="cpu", **options).save(str(folder / "saved"))
    return SentenceTransformer(str(folder / "saved"), device="cpu"), kvfork.load(folder / "saved")


@pytest.mark.parametrize(
    ("pooling", "include_prompt"), [("lasttoken", True), ("mean", True), ("mean", False)]
)
def test_embeddings_match_with_an_instruction_and_without(twins, tmp_path, pooling, include_prompt):
    theirs, ours = save_embedder(twins, tmp_path, pooling=pooling, include_prompt=include_prompt)
    assert theirs.tokenizer("Why?").input_ids[-1] == theirs.tokenizer.eos_token_id
    assert_close(ours.embed(TEXTS, normalize=False), torch.tensor(theirs.encode(TEXTS)))

    expected = theirs.encode(TEXTS, prompt=INSTRUCTION, normalize_embeddings=True)
    with ours.prefix(INSTRUCTION) as instruction:
        before = ours.stats().computed_tokens
        assert_close(ours.embed(TEXTS, prefix=instruction), torch.tensor(expected), 1e-5)
    own_tokens = sum(map(len, theirs.tokenizer(TEXTS).input_ids))
    assert ours.stats().computed_tokens - before == own_tokens


def test_the_folders_default_prompt_and_older_pooling_flags_are_used(twins, tmp_path):
    theirs, _ = save_embedder(twins, tmp_path, prompts={"q": INSTRUCTION}, default_prompt_name="q")
    flags = {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    (tmp_path / "saved/1_Pooling/config.json").write_text(json.dumps(flags))
    ours = kvfork.load(tmp_path / "saved")
    assert ours.info().pooling == "last"
    assert_close(ours.embed(TEXTS, normalize=False), torch.tensor(theirs.encode(TEXTS)))


def test_a_step_that_is_not_implemented_is_named(twins, tmp_path):
    _, ours = save_embedder(twins, tmp_path, models.Dense(96, 8), pooling="weightedmean")
    with pytest.raises(kvfork.InputError, match="a Dense module and weightedmean pooling"):
        ours.embed(TEXTS)
