"""Tokenizers built from GGUF's arrays, beside the originals."""

import io
import json
import random
import unicodedata
from pathlib import Path

import llama_cpp_tools as tools
import pytest
import sentencepiece
import tiny_models
import tokenizers
from huggingface_hub import hf_hub_download
from support import AWKWARD
from transformers import AutoTokenizer

from kvfork._text.files import TokenizerFiles
from kvfork._text.tokenizer import Tokenizer

SCRIPTS = """Привет мир ёлка Ελληνικά λόγος 你好 世界 こんにちは カタカナ 안녕하세요 مرحبا العالم
שלום हिन्दी नमस्ते สวัสดี Việt cafe\u0301 naïve 👩\u200d🚀 I'LL don't 3.14159 1234567 x²"""
WORDS = [*tiny_models.CORPUS.split(), *SCRIPTS.split(), *AWKWARD]
WORDS += ["HTTPServer", "a/b\n/", "==>", "\u00a0", "\x00", "...", "   "]


def random_texts(count=400):
    draw = random.Random(0)
    for _ in range(count):
        words = draw.choices(WORDS, k=draw.randint(1, 30))
        yield "".join(word + draw.choice([" ", " ", "", "\n", ", "]) for word in words)


def vocabulary_file(folder, tmp_path):
    converter_class = tools.get_model_class(
        json.loads((folder / "config.json").read_text())["architectures"][0]
    )
    file = tmp_path / "vocabulary.gguf"
    converter_class(folder, tools.gguf.LlamaFileType.ALL_F32, file).write_vocab()
    return file


def assert_same_ids(file, original):
    ours = Tokenizer(TokenizerFiles(file))
    for text in random_texts():
        ids = ours.encode([text], at_start=True)
        assert [ours.bos_id] * ours.adds_bos + ids == original.encode(text).ids, text
        assert ours.decode(ids, at_start=True) == original.decode(ids), text


@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "HuggingFaceTB/SmolLM3-3B",
        "allenai/OLMo-2-0425-1B-Instruct",
        "ibm-granite/granite-4.0-350m",
        "openai-community/gpt2",
    ],
)
def test_a_byte_level_vocabulary(tmp_path, name):
    folder = tmp_path / "model"
    folder.mkdir()
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        (folder / file).write_bytes(Path(hf_hub_download(name, file)).read_bytes())
    original = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_same_ids(vocabulary_file(folder, tmp_path), original)


def test_a_sentencepiece_vocabulary(tmp_path):
    folder, trained = tiny_models.write_llama(tmp_path / "model", tokenizer=False), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text.replace("\x00", "") for text in random_texts(200)),
        model_writer=trained,
        model_type="bpe",
        vocab_size=800,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(trained.getvalue())
    tiny_models.edit_json(folder / "config.json", vocab_size=800, bos_token_id=1, eos_token_id=2)
    (folder / "generation_config.json").unlink()
    AutoTokenizer.from_pretrained(folder, add_bos_token=True).save_pretrained(folder)
    original = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_same_ids(vocabulary_file(folder, tmp_path), original)


@pytest.mark.parametrize(
    "name",
    [
        "gemma-4",
        "gpt-2",
        "llama-bpe",
        "llama-spm",
        "phi-3",
        "qwen2",
        "qwen35",
        "refact",
        "starcoder",
    ],
)
def test_llama_cpps_record_of_the_original(name):
    """Beside each vocabulary it keeps some texts, and the ids that the original gave them."""
    file = tools.SOURCE / f"models/ggml-vocab-{name}.gguf"
    end = "\n__ggml_vocab_test__\n"
    texts = Path(f"{file}.inp").read_bytes().decode().removesuffix(end).split(end)
    ours = Tokenizer(TokenizerFiles(file))
    for text, ids in zip(texts, Path(f"{file}.out").read_text().splitlines(), strict=True):
        if unicodedata.is_normalized("NFC", text):  # Unlike Qwen, llama.cpp does not normalise.
            assert ours.encode([text], at_start=True) == list(map(int, ids.split()))


def test_merges_derived_as_for_gemma_3_equal_gemma_4s_own():
    """The two share their pieces, and only the later one's file lists the merges."""
    files = TokenizerFiles(tools.SOURCE / "models/ggml-vocab-gemma-4.gguf")
    listed = Tokenizer(files)
    del files.gguf._keys["ggml.merges"]
    derived = Tokenizer(files)
    for text in random_texts():
        assert derived.encode([text], at_start=True) == listed.encode([text], at_start=True), text
