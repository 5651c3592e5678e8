"""These tests need a CUDA build, and scripts/test-cuda.sh runs them in each of its two."""

import pytest
import tiny_models


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tiny_models.write_llama(tmp_path_factory.mktemp("models") / "tiny-llama")
