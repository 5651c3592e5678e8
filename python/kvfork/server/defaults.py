"""What the operator chooses for requests that do not say."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Defaults:
    special_tokens: bool = False
    """A completion's prompt may spell them."""
    pooling: Literal["mean", "last"] | None = None
    """For embeddings. None is the model's own."""
