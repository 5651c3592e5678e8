import pytest
import tiny_models
from serving import serving


@pytest.fixture(scope="session")
def server(llama_folder):
    """The tiny Llama. Tests share it, and so cannot count on its cache or its list of documents."""
    with serving(llama_folder) as client:
        yield client


@pytest.fixture(scope="session")
def gpt2_server(gpt2_folder):
    with serving(gpt2_folder) as client:
        yield client


@pytest.fixture(scope="session")
def long_folder(tmp_path_factory):
    """Its context takes minutes to fill, so a test can act in the middle of that."""
    folder = tmp_path_factory.mktemp("models") / "long-llama"
    tiny_models.write_llama(folder, max_position_embeddings=262_144)
    # No chat template: after its last line break, this model would write only more of them.
    (folder / "tokenizer_config.json").write_text("{}")
    return folder
