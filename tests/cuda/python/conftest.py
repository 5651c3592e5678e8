"""These tests need a CUDA build, and scripts/test-cuda.sh runs them in each of its two."""

import sys
from pathlib import Path

import pytest

_HELPERS = Path(__file__).parents[2] / "python"
sys.path += [str(_HELPERS), str(_HELPERS / "server")]

import tiny_models  # noqa: E402


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tiny_models.write_llama(tmp_path_factory.mktemp("models") / "tiny-llama")
