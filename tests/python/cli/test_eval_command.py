"""tests/oracle runs the command on a task."""

import sys


def test_a_missing_extra_is_named_with_its_install_command(run, monkeypatch):
    monkeypatch.delitem(sys.modules, "kvfork.integrations.lm_eval", raising=False)
    monkeypatch.setitem(sys.modules, "lm_eval.__main__", None)
    assert 'pip install "kvfork[eval]"' in run("eval", "--tasks", "any", status=1).err
