"""What one reply may hold. Its grammar and its reader both go by this, and so agree."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from kvfork._generation.grammar import Grammar
from kvfork._text.reply_formats import CallFormat, ThoughtFormat

Part: TypeAlias = Literal["start", "thought", "answer", "calls"]
"""At "start", what comes next may be any of the others."""


@dataclass(frozen=True)
class ReplyShape:
    first: Part
    """Where the prompt leaves off."""
    thought: ThoughtFormat | None
    answer: Grammar | None
    calls: CallFormat | None
    may_call: bool = False
    must_call: bool = False

    @property
    def call_openings(self) -> tuple[str, ...]:
        openings = self.calls.openings if self.calls else ()
        # Llama's bare JSON could not be told from an answer in JSON.
        return tuple(each for each in openings if not (self.answer and each.startswith("{")))

    @property
    def calls_follow_text(self) -> bool:
        return bool(self.calls and self.calls.follows_text and not self.answer)
