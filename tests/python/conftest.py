import os
import signal

import pytest
import tiny_models
import tokenizers
from support import AWKWARD

import kvfork

# A shell starts background jobs with Ctrl-C ignored, which a test's processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# These tests take device="auto" to be the processor, in a CUDA build too.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(autouse=True)
def private_cache_folder(tmp_path_factory, monkeypatch):
    """Keeps every test out of the user's own store."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def gpt2_folder(tmp_path_factory):
    return tiny_models.write_gpt2(tmp_path_factory.mktemp("models") / "tiny-gpt2")


@pytest.fixture(scope="session")
def llama_folder(tmp_path_factory):
    return tiny_models.write_llama(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture(scope="session")
def hybrid_folder(tmp_path_factory):
    return tiny_models.write_hybrid(tmp_path_factory.mktemp("models") / "tiny-hybrid")


@pytest.fixture(scope="session")
def sentencepiece_folder(tmp_path_factory):
    """A tokenizer like Mistral's, which puts a space before the start of a text alone."""
    folder = tiny_models.write_llama(tmp_path_factory.mktemp("sentencepiece"), tokenizer=False)
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    specials = ["<unk>", "<s>", tokenizers.AddedToken("[X]", lstrip=True, rstrip=True)]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=300, special_tokens=specials)
    backend.train_from_iterator([*tiny_models.CORPUS.splitlines(), *AWKWARD], trainer)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    backend.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def gpt2(gpt2_folder):
    """A cold engine with no BOS and no chat template."""
    with kvfork.load(gpt2_folder, threads=2) as model:
        yield model


@pytest.fixture
def llama(llama_folder):
    """A cold engine with BOS, a chat template and three end ids."""
    with kvfork.load(llama_folder, threads=2) as model:
        yield model


@pytest.fixture(params=["gpt2", "llama"])
def model(request):
    return request.getfixturevalue(request.param)
