"""What one owner's documents may take."""

import math
from dataclasses import dataclass

_PAGE_TOKENS = 32  # The cache holds whole pages.


@dataclass(frozen=True)
class Quota:
    documents: int
    pinned_tokens: int
    text_bytes: int
    """Without a store, as the catalogue is then in memory."""
    owners: int
    """How many have such a quota."""
    snapshot_tokens: int
    """Each snapshot of a hybrid's state takes the room of this many."""
    snapshot_interval: int

    def for_snapshots(self, tokens: int) -> int:
        interval = self.snapshot_interval
        return math.ceil(tokens / interval) * self.snapshot_tokens if interval else 0

    def taken_by(self, tokens: int) -> int:
        return tokens + -tokens % _PAGE_TOKENS + self.for_snapshots(tokens)

    def describe(self, tokens: int) -> str:
        more = self.for_snapshots(tokens)
        return f"{tokens:,} tokens" + f" (and snapshots as large as {more:,})" * bool(more)
