"""A text that has been computed once, for any number of rows to go on from."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from kvfork._input.arguments import as_path
from kvfork._input.keywords import methods_check_keywords
from kvfork._prefix.held import HeldPrefix
from kvfork._report.progress import Progress

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@methods_check_keywords()
class Prefix(AbstractContextManager["Prefix"]):
    """The keys, values and hidden states of a run of tokens. A `Model` makes it.

    It never changes, and is held in the cache until it is released or collected.
    """

    def __init__(self, held: HeldPrefix) -> None:
        self._held = held
        self._engine = held.engine
        self._native = held.native

    def __len__(self) -> int:
        return len(self._native)

    @property
    def token_ids(self) -> list[int]:
        """-1 stands at a position that was made from a vector or from imported keys."""
        return self._native.tokens

    @property
    def nbytes(self) -> int:
        """The bytes of its keys, values and hidden states."""
        return self._native.nbytes

    @property
    def cached_tokens(self) -> int:
        """How many of its tokens were not computed to make it."""
        return self._native.cached_tokens

    @property
    def stored_at(self) -> Path | None:
        """Its file in the model's store, if it has one."""
        path = self._native.stored_at
        return None if path is None else Path(path)

    @property
    def hidden(self) -> NDArray[np.float32]:
        """A copy of the final normalised states, [tokens, hidden_size]."""
        with self._engine.working(False, "Copying"):
            return self._native.hidden(self._engine.info)

    def past_key_values(self) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """A copy of each layer's keys and values, [1, kv_heads, tokens, head_dim]."""
        self._engine.refuse_if_hybrid("exported", "use save and load_prefix")
        with self._engine.working(False, "Copying"):
            layers = self._native.keys_values(self._engine.info)
        return [(keys[None], values[None]) for keys, values in layers]

    def save(self, path: str | os.PathLike[str], *, progress: Progress = None) -> None:
        """Writes it for `Model.load_prefix`. It replaces only a prefix file, and atomically."""
        with self._engine.working(progress, "Saving") as bar:
            self._native.save(as_path("path", path), bar.update)

    def release(self) -> None:
        """Lets the cache evict it. Calls that already use it run to their end."""
        self._native.release()

    @property
    def released(self) -> bool:
        return self._native.released

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<kvfork.Prefix of {len(self)} tokens{', released' * self.released}>"
