"""Who gets in."""

import hashlib
import hmac
import ipaddress
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from kvfork._document.catalogue.entries import NO_OWNER
from kvfork.server.errors import Refusal


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Access:
    def __init__(
        self,
        keys: Collection[str] = (),
        *,
        named_keys: Collection[tuple[str, str]] = (),
        loopback: bool = True,
        hosts: Collection[str] = (),
    ) -> None:
        """`named_keys` are (owner, key). Each of `keys` that has no name is an owner by itself.

        `hosts` are the names under which a proxy in front offers the server.
        """
        self._names = {_digest(key): _name_of(key) for key in keys}
        self._names |= {_digest(key): name for name, key in named_keys}
        self.tenant_names = list(dict.fromkeys(self._names.values())) or [NO_OWNER]
        self.former_names = {_name_of(key): name for name, key in named_keys}
        """From the owner that each named key was by itself, to the one that it has now."""
        self._loopback = loopback
        self._hosts = {host.lower() for host in hosts}

    def check_site(self, headers: Mapping[str, str]) -> None:
        """Keeps out other sites' pages, which a browser lets reach this machine.

        Such a page sends its own Origin or, if it has pointed its name here, its own Host.
        """
        host, origin = headers.get("host", ""), headers.get("origin")
        name = _host_name(f"//{host}")
        if self._loopback and not (is_loopback(name) or name in self._hosts):
            raise _foreign("Host", host)
        own = origin in (None, f"http://{host}", f"https://{host}")
        if origin is not None and not own and _host_name(origin) not in self._hosts:
            raise _foreign("Origin", origin)

    def identify(self, headers: Mapping[str, str]) -> str:
        """The name of the tenant whose key was sent."""
        if not self._names:
            return NO_OWNER
        scheme, _, key = headers.get("authorization", "").partition(" ")
        sent = _digest(key.strip())
        # Digests have one length, and all are compared, so the time tells nothing of any key.
        found = [name for known, name in self._names.items() if hmac.compare_digest(known, sent)]
        if scheme.lower() != "bearer" or not found:
            message = "the API key is missing or wrong; send the header Authorization: Bearer KEY"
            raise Refusal(message, status=401, code="invalid_api_key")
        return found[0]


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _name_of(key: str) -> str:
    """It shows in the store, so it is a slow hash. Stored documents are found by it: keep it."""
    return hashlib.pbkdf2_hmac("sha256", key.encode(), b"kvfork tenant", 100_000, 16).hex()


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _foreign(header: str, value: str) -> Refusal:
    return Refusal(
        f"the {header} header, {value[:100]!r}, is not this server's; behind a proxy, start it "
        "with --allow-host and the public name",
        status=403,
        code=f"foreign_{header.lower()}",
    )
