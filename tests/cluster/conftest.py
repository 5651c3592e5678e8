"""A Ray cluster of two one-core nodes on this machine, and the tiny model that it runs."""

import os
import runpy
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import ray
import tiny_models
from ray._private.node import Node
from ray._private.parameter import RayParams

import kvfork
from kvfork.integrations.ray import connect

STORE_BYTES = 100_000_000
WATCH = Path(__file__).parent / "watch"
# These tests take device="auto" to be the processor, in a CUDA build too.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tiny_models.write_llama(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture(scope="session")
def model(folder):
    with kvfork.load(folder, threads=1) as loaded:
        yield loaded


@pytest.fixture(scope="session")
def hosts():
    """Confines every process from here on, and gives the file that lists the hosts they used."""
    # Not tmp_path: Ray's sockets go in here, and their paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        (log := Path(home) / "hosts").touch()
        for name in [name for name in os.environ if name.startswith("RAY_")]:
            del os.environ[name]
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_AUTH_MODE="disabled",  # The local cluster has a token all the same.
            RAY_OVERRIDE_RESOURCES='{"CPU": 1}',
            RAY_kill_idle_workers_interval_ms="0",  # Starting one is most of a test's time.
            RAY_memory_monitor_refresh_ms="0",
            PYTHONPATH=str(WATCH),
            KVFORK_TEST_HOSTS=str(log),
        )
        runpy.run_path(WATCH / "sitecustomize.py")
        yield log
        os.environ["KVFORK_TEST_HOSTS"] = os.devnull


@pytest.fixture(scope="session")
def cluster(hosts):
    """The address of a head that `connect` started, with a second node joined to it."""
    connect(object_store_memory=STORE_BYTES)
    try:
        address = ray.get_runtime_context().gcs_address
        # As ray.cluster_utils adds a node. Its own head would run the dashboard.
        second = RayParams(
            gcs_address=address,
            node_ip_address="127.0.0.1",
            node_manager_port=0,
            min_worker_port=0,
            max_worker_port=0,
            object_store_memory=STORE_BYTES,
            resources={"TPU": 0},
            include_log_monitor=False,
        )
        node = Node(second, head=False, shutdown_at_exit=False)
        while len(ray.nodes()) < 2:
            assert node.remaining_processes_alive()
            time.sleep(0.1)
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield address
    finally:
        started = psutil.Process().children(recursive=True)
        ray.shutdown()
        for process in psutil.wait_procs(started, timeout=0)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture(autouse=True)
def nothing_leaves_loopback(hosts):
    yield
    assert set(hosts.read_text().splitlines()) <= {"127.0.0.1", "::1", "localhost"}
