"""tests/cluster runs the commands on Ray."""

import sys

import pytest


@pytest.mark.parametrize("flags", [["--ray"], ["--ray-workers", 2]])
def test_a_missing_extra_is_named_before_the_model_loads(run, monkeypatch, tmp_path, flags):
    for name in "kvfork._batch.ray.pool", "kvfork.integrations.ray":
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.delattr("kvfork._batch.ray.pool", raising=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    outcome = run("score", "-", "--model", tmp_path, *flags, stdin="Owls hunt", status=1)
    assert 'pip install "kvfork[ray]"' in outcome.err
