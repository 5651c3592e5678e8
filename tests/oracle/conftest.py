import os

import pytest
import small_models
import torch
from reference import Twins

# These tests take device="auto" to be the processor, in a CUDA build too.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

REAL_MODELS = {
    "gpt2": "openai-community/gpt2",
    "granite": "ibm-granite/granite-4.0-350m",
    "pythia": "EleutherAI/pythia-160m",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}


@pytest.fixture(scope="session")
def twins(tmp_path_factory):
    """twins(name) is one of REAL_MODELS or small_models.CONFIGS, loaded once by both libraries."""
    loaded = {}

    def get(name):
        if name not in loaded:
            source = REAL_MODELS.get(name)
            if source is None:
                source = tmp_path_factory.mktemp(name)
                small_models.build(name).save_pretrained(source)
            loaded[name] = Twins.load(source)
        return loaded[name]

    yield get
    for pair in loaded.values():
        pair.ours.close()


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI, no comparison may be skipped: {report.longrepr}"
    return report
