"""What belongs to one owner, whichever of their API keys a request has."""

import asyncio
import math
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import kvfork
from kvfork._document.catalogue.catalogue import Catalogue
from kvfork._document.catalogue.entries import NO_OWNER, show_owner
from kvfork.server.access import Access
from kvfork.server.documents import Documents
from kvfork.server.errors import Refusal
from kvfork.server.limits import Limits
from kvfork.server.quota import Quota
from kvfork.server.turns import WeightedSemaphore
from kvfork.server.workers import in_thread

T = TypeVar("T")


class Tenant:
    def __init__(
        self, model: kvfork.Model, catalogue: Catalogue, name: str, limits: Limits, quota: Quota
    ) -> None:
        # With a partition of its own, no owner can reuse or detect another's text, and the engine
        # gives each a share of its steps.
        self.model = model if name == NO_OWNER else model.partition(name)
        self.documents = Documents(self.model, catalogue, name, quota)
        self.in_progress = 0
        self.large_body = asyncio.Lock()
        self.reading_a_file = asyncio.Lock()
        self.upload_bytes = WeightedSemaphore(limits.upload_bytes)
        self._looking_up = asyncio.Lock()
        self._most_in_progress = limits.requests

    async def look_up(self, work: Callable[[], T]) -> T:
        """For a GET that blocks. It needs no place in the queue, and an owner has one thread."""
        async with self._looking_up:
            return await in_thread(work)

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        if self.in_progress >= self._most_in_progress:
            raise Refusal(
                f"{self.in_progress} requests are in progress, and the limit is "
                f"{self._most_in_progress}; try again, or raise the server's --max-requests",
                status=429,
                code="queue_full",
            )
        self.in_progress += 1
        try:
            yield
        finally:
            self.in_progress -= 1


def make_tenants(
    model: kvfork.Model, catalogue: Catalogue, access: Access, limits: Limits
) -> dict[str, Tenant]:
    info, token_bytes, names = model.info(), _prefix_bytes(model, 1), access.tenant_names
    if info.snapshot_bytes:  # Both prefixes have one.
        token_bytes = _prefix_bytes(model, 2) - token_bytes
    model.clear_cache()
    # Documents may pin half of the memory, so that requests can still run.
    share = info.memory_budget // (2 * len(names))
    snapshot = math.ceil(info.snapshot_bytes / token_bytes)
    quota = Quota(
        limits.documents, share // token_bytes, share, len(names), snapshot, info.snapshot_interval
    )
    return {name: Tenant(model, catalogue, name, limits, quota) for name in names}


def _prefix_bytes(model: kvfork.Model, length: int) -> int:
    try:  # Vectors, as a prefix of tokens is written to the store.
        probe = model.prefix(embeddings=[[1.0] * model.info().hidden_size] * length, progress=False)
    except kvfork.InputError:  # Gemma 4's layers look up each token's id.
        probe = model.prefix([0] * length, progress=False)
    with probe:
        if file := probe.stored_at:
            file.unlink(missing_ok=True)
        return probe.nbytes


def settle_owners(store: kvfork.Store, catalogue: Catalogue, access: Access) -> list[str]:
    """Hands the store's documents to today's owners. Returns notices of those that none gets."""
    notices = [f"{x} cannot be read, so its document is not served" for x in catalogue.migrate()]
    for former, name in access.former_names.items():
        catalogue.reassign(former, name)
    for owner, count in catalogue.counts().items():
        if owner in access.tenant_names:
            continue
        whose = "came without a key" if owner == NO_OWNER else f"belong to {show_owner(owner)}"
        command = ["kvfork", "store", "assign", "--store", str(store.folder)]
        command += ["--from", show_owner(owner), "--to"]
        way_out = f"run `{shlex.join(command)} NAME`, and serve with --named-key NAME KEY"
        if access.tenant_names == [NO_OWNER]:
            way_out = f"serve with their key, or run `{shlex.join(command)} -`"
        notices.append(
            f"{count:,} of the store's documents have no owner here, and are not served: they "
            f"{whose}. To give them one, {way_out}"
        )
    return notices
