"""What belongs to one API key."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import kvfork
from kvfork.server.access import NO_KEY
from kvfork.server.errors import Refusal
from kvfork.server.limits import Limits
from kvfork.server.shelf import Shelf


class Tenant:
    def __init__(
        self, model: kvfork.Model, name: str, limits: Limits, document_tokens: int | None
    ) -> None:
        # With a partition of its own, no key can reuse, or detect, another's text.
        self.model = model if name == NO_KEY else model.partition(name)
        self.shelf = Shelf(self.model, name, limits.documents, document_tokens)
        self.in_progress = 0
        self._most_in_progress = limits.requests

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """For the event loop's thread alone."""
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


def make_tenants(model: kvfork.Model, names: Sequence[str], limits: Limits) -> dict[str, Tenant]:
    document_tokens = None
    if model.store is None:
        # Documents then cannot leave memory. They get half of it, so that requests can still run.
        with model.prefix([0], progress=False) as one_token:
            document_tokens = model.info().memory_budget // (2 * len(names) * one_token.nbytes)
        model.clear_cache()
    return {name: Tenant(model, name, limits, document_tokens) for name in names}
