import psutil
import ray

from kvfork.integrations.ray import plan_workers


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


def test_workers_get_whole_machines_unless_told_otherwise(monkeypatch):
    nodes = [{"Alive": True, "Resources": {"CPU": float(cores)}} for cores in (0, 16, 16, 12)]
    monkeypatch.setattr(ray, "nodes", lambda: [*nodes, {"Alive": False, "Resources": {"CPU": 64}}])
    assert plan_workers() == (3, 12)
    assert plan_workers(workers=5) == (5, 8)
    assert plan_workers(threads=4) == (11, 4)
    assert plan_workers(workers=2, threads=3) == (2, 3)
