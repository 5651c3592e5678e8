"""Text from tokens as they come. The text depends on the tokens, never on how they were batched."""

from collections.abc import Sequence

from kvfork._text.tokenizer import Tokenizer

_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_CHARACTER_BYTES = 4
# A run of bytes that never make a character would otherwise be decoded again at every token.
_MOST_PENDING = 32


class Detokenizer:
    """Holds back the bytes of a character until the character is whole."""

    def __init__(self, tokenizer: Tokenizer, *, at_start: bool) -> None:
        self._tokenizer = tokenizer
        self._at_start = at_start
        self._pending: list[int] = []  # The tokens since the text last ended on a whole character.
        self._given = 0  # How many of their characters have been returned.

    def add(self, token: int) -> str:
        self._pending.append(token)
        text = self._tokenizer.decode(self._pending, at_start=self._at_start)
        whole = text.rstrip(_REPLACEMENT)
        new = whole[self._given :]
        if len(whole) == len(text):
            self._pending, self._given, self._at_start = [], 0, False
        else:
            self._given += len(new)
            if len(self._pending) >= _MOST_PENDING:
                return new + self._give_up_start(text)
        return new

    def _give_up_start(self, text: str) -> str:
        """Lets go of bytes that can no longer make a character, where a cut changes no text."""
        decode = self._tokenizer.decode
        for kept in range(_CHARACTER_BYTES, 2 * _CHARACTER_BYTES):
            start = decode(self._pending[:-kept], at_start=self._at_start)
            if start + decode(self._pending[-kept:], at_start=False) == text:
                new = start[self._given :]
                self._pending, self._at_start = self._pending[-kept:], False
                self._given = max(self._given - len(start), 0)
                return new
        return ""

    def finish(self) -> str:
        """What is left. Bytes that never made a character become U+FFFD."""
        if not self._pending:
            return ""
        return self._tokenizer.decode(self._pending, at_start=self._at_start)[self._given :]


class StopScanner:
    """Passes text on up to the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.stopped = False

    def add(self, new: str) -> str:
        if not self._stops:
            return new
        text = self._held + new
        starts = [text.find(stop) for stop in self._stops if stop in text]
        if starts:
            self.stopped, self._held = True, ""
            return text[: min(starts)]
        safe = next(i for i in range(len(text) + 1) if self._may_begin_stop(text[i:]))
        self._held = text[safe:]
        return text[:safe]

    def finish(self) -> str:
        return self._held

    def _may_begin_stop(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stops)
