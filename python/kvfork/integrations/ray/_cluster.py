"""Joins or starts a Ray cluster, and shares its cores out among workers."""

import os
import socket
from contextlib import ExitStack
from ipaddress import ip_address
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray

import kvfork
from kvfork import _native

_CONNECT_SECONDS = 20
# Private names of this release of Ray.
_CHECKED_RELEASE = "2.61"
_CLUSTERS_ENABLED = "ray._private.ray_constants.ENABLE_RAY_CLUSTER"
_START_DASHBOARD = "ray._private.node.Node.start_api_server"


def connect(address: str | None = None, **options: Any) -> None:
    """Joins the cluster at `address`, or starts one that only this machine can reach.

    `options` go to `ray.init`. Does nothing if this process is in a cluster already.
    """
    if ray.is_initialized():
        return
    if address in (None, "local"):
        _start_local(options)
        return
    head = urlsplit(f"//{address}")
    if head.port is not None:  # Ray would go on trying a mistyped address for many minutes.
        socket.create_connection((head.hostname, head.port), _CONNECT_SECONDS).close()
    ray.init(address, **options)


def _start_local(options: dict[str, Any]) -> None:
    """Ray has no public switch for two of these, so each patch is checked for its effect."""
    # Every Ray process binds loopback when its node's address is that. Ray gives such an address
    # only with clusters disabled, which it reads on import.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # A TPU that Ray finds by itself is looked up in a cloud's metadata service.
    resources = {"TPU": 0} | (options.get("resources") or {})
    options = {"num_cpus": _native.default_threads()} | options | {"resources": resources}
    with ExitStack() as patches:
        try:
            patches.enter_context(mock.patch(_CLUSTERS_ENABLED, False))
            # Even with the dashboard and reports off, this server asks three clouds' metadata
            # services which of them it runs on.
            left_out = patches.enter_context(mock.patch(_START_DASHBOARD))
            on_loopback = ip_address(ray.util.get_node_ip_address()).is_loopback
        except (AttributeError, ImportError, ValueError) as error:
            raise _unconfined() from error
        if not on_loopback:
            raise _unconfined()
        ray.init("local", include_dashboard=False, **options)
    if not left_out.called:
        ray.shutdown()
        raise _unconfined()


def _unconfined() -> kvfork.Error:
    return kvfork.Error(
        f"kvfork cannot keep a local cluster of Ray {ray.__version__} on this machine. Run: pip "
        f'install "ray[data]=={_CHECKED_RELEASE}.*", or start a cluster and give its address'
    )


def plan_workers(workers: int | None = None, threads: int | None = None) -> tuple[int, int]:
    """How many workers to start on the cluster as it is now, and the cores for each.

    With neither given there is one for each machine, because each holds a copy of the weights.
    """
    for name, count in ("workers", workers), ("threads", threads):
        if count is not None and not (type(count) is int and count > 0):
            raise kvfork.InputError(f"{name} must be a whole number from 1 up, not {count!r}")
    nodes = [node for node in ray.nodes() if node["Alive"]]
    cores = [count for node in nodes if (count := int(node["Resources"].get("CPU", 0)))]

    def room(each: int) -> int:
        return sum(count // each for count in cores)

    least = workers or (1 if threads else max(len(cores), 1))
    if threads is None:
        threads = next((n for n in range(max(cores, default=1), 1, -1) if room(n) >= least), 1)
    if room(threads) < least:
        raise kvfork.InputError(
            f"the cluster's machines have {cores} cores, which is room for {room(threads)} "
            f"workers with {threads} each, not {least}; ask for fewer workers or threads"
        )
    return workers or room(threads), threads
