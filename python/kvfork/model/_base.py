"""What the calls of a model have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from kvfork._input.arguments import is_list
from kvfork._input.rows import Rows
from kvfork._prefix.prompts import Bos, PromptText
from kvfork._runtime.engine import Engine
from kvfork.prefix import Prefix

Prefixes: TypeAlias = Prefix | Sequence[Prefix | None] | None


class Calls:
    _engine: Engine

    def _text(
        self, text: str | list[int], prefix: object, bos: Bos, special_tokens: bool
    ) -> PromptText:
        return PromptText.of(self._engine, text, held_by(prefix), bos, special_tokens)

    def _row_texts(
        self, rows: Rows, prefix: object, bos: Bos, special_tokens: bool, name: str = "the text"
    ) -> Callable[[int], PromptText]:
        """For a call that joins each text to its prefix, as a prompt."""
        prefixes = rows.spread("prefix", prefix)
        return lambda row: self._text(rows.text(name, row), prefixes[row], bos, special_tokens)


def held_by(prefix: Any) -> object:
    """Anything else passes, to be refused with its row."""
    if isinstance(prefix, Prefix):
        return prefix._held
    return [held_by(each) for each in prefix] if is_list(prefix) else prefix
