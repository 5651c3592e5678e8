"""KVFORK_PROFILE, which says where a model's time went."""

import re

import pytest
from support import DOC

import kvfork

PARTS = {"products", "attention", "head", "sampling", "scheduling", "importing", "waiting"}


def printed_by_a_run(folder, capfd):
    with kvfork.load(folder, threads=2) as model:
        model.generate(DOC, max_new_tokens=50, ignore_eos=True, progress=False)
        assert capfd.readouterr().err == ""
    return capfd.readouterr().err


def test_a_closed_model_prints_the_share_of_each_part(llama_folder, monkeypatch, capfd):
    monkeypatch.setenv("KVFORK_PROFILE", "1")
    report = printed_by_a_run(llama_folder, capfd)
    lines = re.findall(r"^  (\w+) +[\d.]+ s +([\d.]+)%$", report, re.MULTILINE)
    shares = {part: float(share) for part, share in lines}
    assert shares.keys() == PARTS
    assert sum(shares.values()) == pytest.approx(100, abs=0.05 * len(PARTS))
    assert shares["importing"] == 0
    assert shares["products"] + shares["attention"] > 0


@pytest.mark.parametrize("value", ["", "0"])
def test_nothing_is_printed_when_it_is_off(llama_folder, monkeypatch, capfd, value):
    monkeypatch.setenv("KVFORK_PROFILE", value)
    assert printed_by_a_run(llama_folder, capfd) == ""
