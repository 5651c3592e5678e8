import os
import subprocess
import sys
from contextlib import suppress
from unittest import mock

import psutil
import pytest
import ray
from ray._private.node import Node

import kvfork
from kvfork.integrations.ray import connect, plan_workers


def test_nothing_listens_beyond_loopback_and_no_dashboard_runs(cluster, hosts):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    pids = {process.pid for process in processes}
    listening = {
        each.laddr.ip.removeprefix("::ffff:")
        for each in psutil.net_connections()
        if each.pid in pids and each.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}
    commands = [
        " ".join(each.info["cmdline"] or [])
        for each in psutil.process_iter(["cmdline"])
        if each.pid in pids
    ]
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)
    assert "127.0.0.1" in hosts.read_text()  # The watch is at work.


@pytest.mark.parametrize("caller", ["our child", "another token", "no token"])
def test_only_a_caller_with_the_clusters_token_is_let_in(cluster, caller):
    changes = {
        "another token": {"RAY_AUTH_TOKEN": "0" * 64},
        "no token": {"RAY_AUTH_MODE": "disabled"},
    }
    code = f"import ray; ray._raylet.GcsClient({cluster!r}).get_all_node_info(timeout=30)"
    environment = os.environ | changes.get(caller, {})
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert (done.returncode == 0) == (caller == "our child")
    assert (b"AuthenticationError" in done.stderr) == (caller != "our child")


def test_the_token_is_where_no_other_user_can_read_it(cluster, hosts):
    token = os.environ["RAY_AUTH_TOKEN"]
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            assert token not in " ".join(process.cmdline())
    files = [path for path in hosts.parent.rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if token.encode() in path.read_bytes()]


@pytest.fixture
def pretended(monkeypatch):
    """Takes the place of Ray's start and end, so that nothing runs whatever `connect` does."""
    calls = mock.Mock()
    monkeypatch.setattr("kvfork._batch.ray.cluster._make_token", calls.make_token)
    calls.is_initialized.return_value = False
    calls.get_node_ip_address.return_value = "127.0.0.1"
    for name in "is_initialized", "init", "shutdown":
        monkeypatch.setattr(ray, name, getattr(calls, name))
    monkeypatch.setattr(ray.util, "get_node_ip_address", calls.get_node_ip_address)
    return calls


@pytest.mark.parametrize("change", ["renamed switch", "renamed server", "idle switch", "no token"])
def test_a_ray_that_cannot_be_confined_is_never_started(pretended, monkeypatch, change):
    if change == "renamed switch":
        monkeypatch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER")
    elif change == "renamed server":
        monkeypatch.delattr(Node, "start_api_server")
    elif change == "no token":
        pretended.make_token.return_value = False
    else:
        pretended.get_node_ip_address.return_value = "192.0.2.1"
    with pytest.raises(kvfork.Error, match=r'pip install "ray\[data\]==2.61.\*"'):
        connect()
    pretended.init.assert_not_called()


def test_a_ray_that_starts_its_server_another_way_is_stopped(pretended):
    with pytest.raises(kvfork.Error, match="cannot keep a local cluster"):
        connect()
    pretended.shutdown.assert_called_once()


def test_the_callers_resources_do_not_turn_the_search_for_tpus_back_on(pretended):
    pretended.init.side_effect = lambda *_, **__: Node.start_api_server()
    connect(resources={"disks": 2})
    assert pretended.init.call_args.kwargs["resources"] == {"TPU": 0, "disks": 2}


def test_workers_get_whole_machines_unless_told_otherwise(monkeypatch):
    sizes = enumerate([0.0, 16.0, 16.0, 12.0])
    nodes = [{"NodeID": str(i), "Alive": True, "Resources": {"CPU": cores}} for i, cores in sizes]
    monkeypatch.setattr(ray, "nodes", lambda: [*nodes, {"Alive": False, "Resources": {"CPU": 64}}])
    assert plan_workers() == (3, 12)
    assert plan_workers(workers=5) == (5, 8)
    assert plan_workers(threads=4) == (11, 4)
    assert plan_workers(workers=2, threads=3) == (2, 3)
