"""Tokens one by one, as OpenAI's log-probabilities show them."""

from collections.abc import Iterable
from functools import cache, cached_property

import kvfork

_PART_OF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"
# A run of bytes that never make a character would otherwise be decoded again at every token.
_MOST_PENDING = 64


class Speller:
    def __init__(self, model: kvfork.Model) -> None:
        self._model = model
        self.text = cache(lambda token: self.decode([token]))

    def utf8(self, token: int) -> list[int] | None:
        text = self.text(token)
        return None if _PART_OF_A_CHARACTER in text else list(text.encode())

    @cached_property
    def _lead(self) -> tuple[list[int], int]:
        ids = self._model.tokenize("a", bos=False)
        return ids, len(self._model.detokenize(ids))

    def decode(self, tokens: list[int]) -> str:
        """After another token, because some tokenizers drop the space that starts a text."""
        lead, length = self._lead
        return self._model.detokenize(lead + tokens)[length:]


class Cursor:
    """Follows a text as its tokens come, to say at which character each of them starts."""

    def __init__(self, speller: Speller, start: int = 0) -> None:
        self._speller = speller
        self._start = start
        self._pending: list[int] = []  # The tokens since the text last ended on a whole character.
        self._text = ""

    def offsets(self, tokens: Iterable[int]) -> list[int]:
        """The tokens of one character all start at it."""
        return [self._add(token) for token in tokens]

    def _add(self, token: int) -> int:
        offset = self._start + len(self._text.rstrip(_PART_OF_A_CHARACTER))
        self._pending.append(token)
        self._text = self._speller.decode(self._pending)
        if not self._text.endswith(_PART_OF_A_CHARACTER) or len(self._pending) == _MOST_PENDING:
            self._start, self._pending, self._text = self._start + len(self._text), [], ""
        return offset
