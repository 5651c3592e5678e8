import os
import signal

import pytest
import tiny_models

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
