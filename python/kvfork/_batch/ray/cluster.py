"""Joins a Ray cluster, or starts one that stays on loopback, calls nobody and has a token."""

import os
import secrets
import socket
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray

from kvfork import _native
from kvfork.errors import Error

_CONNECT_SECONDS = 20
_UNCONFINED = (
    "kvfork cannot keep a local cluster of this release of Ray to this user. Run: pip "
    'install "ray[data]==2.61.*", or start a cluster and give its address'
)

# The user's own values of the variables that a local cluster's token has replaced.
_replaced: dict[str, str | None] = {}


def connect(address: str | None = None, **options: Any) -> None:
    """Joins the cluster at `address`, or starts one for this process and its children alone.

    `options` go to `ray.init`. Does nothing if this process is in a cluster already.
    """
    if ray.is_initialized():
        return
    if address in (None, "local"):
        try:
            _start_local(options)
        except (AttributeError, ImportError) as error:  # A private name of Ray's has gone.
            raise Error(_UNCONFINED) from error
        return
    if _replaced:  # Another cluster does not know the token of a local one.
        _set_authentication(_replaced)
        _replaced.clear()
    head = urlsplit(f"//{address}")
    if head.port is not None:  # Ray would go on trying a mistyped address for many minutes.
        socket.create_connection((head.hostname, head.port), _CONNECT_SECONDS).close()
    ray.init(address, **options)


def _start_local(options: dict[str, Any]) -> None:
    # Every Ray process binds loopback when its node's address is that. `ray.init` swaps such an
    # address for the machine's unless clusters are off, which Ray has already read on import.
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    clusters_off = mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    # Even with the dashboard and reports off, this server asks three clouds' metadata services
    # which of them it runs on. So does Ray of a TPU that it finds by itself.
    no_api_server = mock.patch("ray._private.node.Node.start_api_server")
    resources = {"TPU": 0} | (options.get("resources") or {})
    options = {"num_cpus": _native.default_threads()} | options | {"resources": resources}
    with clusters_off, no_api_server as left_out:
        if not (ip_address(ray.util.get_node_ip_address()).is_loopback and _make_token()):
            raise Error(_UNCONFINED)
        ray.init("local", include_dashboard=False, **options)
    if not left_out.called:
        ray.shutdown()
        raise Error(_UNCONFINED)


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
