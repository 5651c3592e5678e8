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


@pytest.fixture
def pretended(monkeypatch):
    """Takes the place of Ray's start and end, so that nothing runs whatever `connect` does."""
    calls = mock.Mock()
    calls.is_initialized.return_value = False
    calls.get_node_ip_address.return_value = "127.0.0.1"
    for name in "is_initialized", "init", "shutdown":
        monkeypatch.setattr(ray, name, getattr(calls, name))
    monkeypatch.setattr(ray.util, "get_node_ip_address", calls.get_node_ip_address)
    return calls


@pytest.mark.parametrize("change", ["renamed switch", "renamed server", "idle switch"])
def test_a_ray_that_cannot_be_confined_is_never_started(pretended, monkeypatch, change):
    if change == "renamed switch":
        monkeypatch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER")
    elif change == "renamed server":
        monkeypatch.delattr(Node, "start_api_server")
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
    nodes = [{"Alive": True, "Resources": {"CPU": float(cores)}} for cores in (0, 16, 16, 12)]
    monkeypatch.setattr(ray, "nodes", lambda: [*nodes, {"Alive": False, "Resources": {"CPU": 64}}])
    assert plan_workers() == (3, 12)
    assert plan_workers(workers=5) == (5, 8)
    assert plan_workers(threads=4) == (11, 4)
    assert plan_workers(workers=2, threads=3) == (2, 3)
