"""Joins or starts a Ray cluster."""

import os
import secrets
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from ipaddress import ip_address
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray

from kvfork import _native
from kvfork.errors import Error

_CONNECT_SECONDS = 20
# Private names of this release of Ray.
_CHECKED_RELEASE = "2.61"
_CLUSTERS_ENABLED = "ray._private.ray_constants.ENABLE_RAY_CLUSTER"
_START_DASHBOARD = "ray._private.node.Node.start_api_server"

# The user's own values of the variables that a local cluster's token has replaced.
_replaced: dict[str, str | None] = {}


def connect(address: str | None = None, **options: Any) -> None:
    """Joins the cluster at `address`, or starts one for this process and its children alone.

    `options` go to `ray.init`. Does nothing if this process is in a cluster already.
    """
    if ray.is_initialized():
        return
    if address in (None, "local"):
        _start_local(options)
        return
    if _replaced:  # Another cluster does not know the token of a local one.
        _set_authentication(_replaced)
        _replaced.clear()
    head = urlsplit(f"//{address}")
    if head.port is not None:  # Ray would go on trying a mistyped address for many minutes.
        socket.create_connection((head.hostname, head.port), _CONNECT_SECONDS).close()
    ray.init(address, **options)


def _start_local(options: dict[str, Any]) -> None:
    """Ray has no public switch for some of these, so each patch is checked for its effect."""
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
            has_token = _make_token()
            on_loopback = ip_address(ray.util.get_node_ip_address()).is_loopback
        except (AttributeError, ImportError, ValueError) as error:
            raise _unconfined() from error
        if not (on_loopback and has_token):
            raise _unconfined()
        ray.init("local", include_dashboard=False, **options)
    if not left_out.called:
        ray.shutdown()
        raise _unconfined()


def _make_token() -> bool:
    """Every user reaches loopback. The token in ~/.ray may be a team's, or be switched off."""
    from ray._private.authentication.authentication_utils import is_token_auth_enabled

    ours = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    for name in ours:
        _replaced.setdefault(name, os.environ.get(name))
    _set_authentication(ours)
    return bool(is_token_auth_enabled())


def _set_authentication(variables: Mapping[str, str | None]) -> None:
    from ray._private.authentication_test_utils import reset_auth_token_state

    for name, value in variables.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    reset_auth_token_state()  # Ray reads them once.


def _unconfined() -> Error:
    return Error(
        f"kvfork cannot keep a local cluster of Ray {ray.__version__} to this user. Run: pip "
        f'install "ray[data]=={_CHECKED_RELEASE}.*", or start a cluster and give its address'
    )
