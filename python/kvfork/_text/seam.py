"""Joins a text to a tokenised one as if the two had been tokenised together."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq

from kvfork._input.cached import unlocked_cached_property
from kvfork._text.pieces import Piece, Special, joined
from kvfork._text.tokenizer import Tokenizer

# The near end of the first text starts where a word stops, at least this many characters back.
_NEAR = 32
_LAST_WORD_END = re.compile(r".*[^\W\d_](?=[\s,.，。])", re.DOTALL)


class Seam:
    """The end of a text that has been tokenised.

    The end is tokenised with and without what follows, and the tokens that differ are replaced.
    Usually a few words are enough, so a join costs the same after a line as after a book.
    """

    def __init__(self, tokenizer: Tokenizer, pieces: Sequence[Piece], ids: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._ids, self._length = ids, len(ids)
        # No token reaches across a special token or given ids.
        last = pieces[-1]
        after_special = (
            isinstance(last, str) and len(pieces) > 1 and isinstance(pieces[-2], Special)
        )
        self._far = [] if isinstance(last, list) else list(pieces[-2 if after_special else -1 :])
        if len(pieces) <= 2 and tokenizer.is_start(pieces[0]):
            self._far = list(pieces)
        self._far_is_start = len(self._far) == len(pieces)

        text = last if isinstance(last, str) else ""
        word_end = _LAST_WORD_END.match(text, 0, len(text) - _NEAR)
        self._near = [text[word_end.end() :]] if word_end else []
        self._near_ids = tokenizer.encode(self._near, at_start=True)
        # Tokenised alone, the near end may start otherwise than it does in place.
        self._trusted = agreeing(reversed(self._near_ids), reversed(ids))

    def join(self, pieces: Sequence[Piece]) -> tuple[int, list[int]]:
        """How many of the first text's tokens stay, and the tokens that follow them."""
        if self._near:
            dropped, ids = self._replace(self._near, self._near_ids, pieces, at_start=True)
            if dropped < self._trusted:
                return self._length - dropped, ids
        dropped, ids = self._replace(self._far, self._far_ids, pieces, at_start=self._far_is_start)
        if dropped > agreeing(reversed(self._far_ids), reversed(self._ids)):
            # A saved text, which was tokenised under other settings.
            return self._length, self._tokenizer.encode(pieces, at_start=False)
        return self._length - dropped, ids

    def _replace(
        self, end: Sequence[Piece], alone: list[int], pieces: Sequence[Piece], *, at_start: bool
    ) -> tuple[int, list[int]]:
        together = self._tokenizer.encode(joined([*end, *pieces]), at_start=at_start)
        kept = agreeing(alone, together)
        return len(alone) - kept, together[kept:]

    @unlocked_cached_property
    def _far_ids(self) -> list[int]:
        return self._tokenizer.encode(self._far, at_start=self._far_is_start)


def agreeing(first: Iterable[int], second: Iterable[int]) -> int:
    """How many tokens the two start with alike."""
    return sum(takewhile(bool, map(eq, first, second)))
