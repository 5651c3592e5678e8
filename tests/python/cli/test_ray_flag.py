"""tests/cluster runs the commands on Ray."""

import sys

import pytest

ON_RAY = ("kvfork.cli.cluster", "kvfork._batch.ray")


@pytest.mark.parametrize("flags", [["--ray"], ["--ray-workers", 2]])
def test_a_missing_extra_is_named_before_the_model_loads(run, monkeypatch, tmp_path, flags):
    for name in [name for name in sys.modules if name.startswith(ON_RAY)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    outcome = run("score", "-", "--model", tmp_path, *flags, stdin="Owls hunt", status=1)
    assert 'pip install "kvfork[ray]"' in outcome.err
