"""A loaded model's parts, which the model, its prefixes and its documents share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from kvfork import _native
from kvfork._report.progress import Progress, ProgressBar
from kvfork._report.warnings import warn_caller
from kvfork._runtime.embedder import Embedder
from kvfork._runtime.vocabulary import Vocabulary
from kvfork._text.chat import ChatTemplate
from kvfork._text.oversized import oversized_length
from kvfork._text.pieces import Piece
from kvfork._text.tokenizer import Tokenizer
from kvfork.errors import ContextOverflow, InputError, ModelError, StoreWarning
from kvfork.results import ModelInfo


@dataclass(frozen=True)
class Engine:
    name: str
    native: _native.Model
    info: _native.ModelInfo
    tokenizer: Tokenizer
    chat_template: ChatTemplate
    vocabulary: Vocabulary
    store: Path | None
    store_limit: int
    folder: Path

    @property
    def eos_id(self) -> int | None:
        return self.tokenizer.named_ids.get("eos_token", next(iter(self.info.end_tokens), None))

    @cached_property
    def embedder(self) -> Embedder:
        return Embedder(self.folder)

    def describe(self) -> ModelInfo:
        pooling = instruction = None
        with suppress(ModelError):  # Only `embed` has reason to fail for an unreadable file.
            pooling, instruction = self.embedder.pooling, self.embedder.instruction or None
        own: dict[str, Any] = {"name": self.name, "end_token_ids": self.info.end_tokens}
        own |= {"pooling": pooling, "instruction": instruction}
        own["closing_tokens"] = len(self.tokenizer.closing_ids)
        copied = (field.name for field in fields(ModelInfo) if field.name not in own)
        values = own | {name: getattr(self.info, name) for name in copied}
        return ModelInfo(**values)

    def refuse_oversized(self, *pieces: Piece) -> None:
        limit = self.info.context_length
        if characters := oversized_length(self.tokenizer, pieces, limit):
            raise self.overflow(
                f"the text has {characters:,} characters, which make more tokens than the "
                f"{limit} that the model's context holds; shorten it"
            )

    def overflow(self, message: str) -> ContextOverflow:
        if (longest := self.info.longest_context) > self.info.context_length:
            message += f". Or load the model with a context_length of up to {longest}"
        return ContextOverflow(message)

    def refuse_if_hybrid(self, action: str, way_out: str) -> None:
        if self.info.snapshot_bytes:
            raise InputError(
                f"keys and values cannot be {action}: {self.info.architecture} is a hybrid, and "
                f"they lack its recurrent state; {way_out}"
            )

    @contextmanager
    def working(self, progress: Progress, label: str) -> Iterator[ProgressBar]:
        """Surrounds any call that may take long or touch the store."""
        try:
            with ProgressBar(progress, label, "tok") as bar:
                yield bar
        finally:
            pass_on_warnings(self.native, StoreWarning)


def pass_on_warnings(native: _native.Model, category: type[Warning]) -> None:
    for message in native.take_warnings():
        warn_caller(message, category)
