"""Counts tokens, and shows them one by one as OpenAI's log-probabilities do."""

from collections.abc import Collection, Iterable
from functools import cache, cached_property

import kvfork

_PART_OF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"
# A run of bytes that never make a character would otherwise be decoded again at every token.
_MOST_PENDING = 64
# Far more than a token has on average, so that this much of a text fills any count of tokens.
_CHARACTERS_PER_TOKEN = 16


def count_tokens(
    model: kvfork.Model, text: str | list[int], special_tokens: bool, most: int | None
) -> int:
    """For the limits. What is past `most` will be cut or refused, so it is not tokenised."""
    start = text[: most and most * _CHARACTERS_PER_TOKEN]
    count = len(model.tokenize(start, special_tokens=special_tokens))
    return min(count, most or count)


class TokenNames:
    def __init__(self, model: kvfork.Model) -> None:
        self._model = model
        self.end_tokens = frozenset(model.info().end_token_ids)
        self.name = cache(self._name)

    def _name(self, token: int) -> str:
        """Its text, or for part of a character its bytes, as OpenAI spells them."""
        spelled = self._model.token_bytes(token)
        try:
            return spelled.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelled)

    def distinct(self, tokens: Collection[int], first: int) -> dict[int, str]:
        """A name for each, and no two alike. `first` keeps its own.

        SentencePiece has a token for the byte 0x41 and one for "A", and padding has no text.
        """
        owners = {self.name(token): token for token in reversed([first, *tokens])}
        named = {token: name for name, token in owners.items()}
        return {token: named.get(token, f"token_id:{token}") for token in [*tokens, first]}

    def added_bytes(self, token: int, *, ignore_eos: bool) -> list[int]:
        """What it adds to a reply. A token that ends one adds nothing."""
        ends = token in self.end_tokens and not ignore_eos
        return [] if ends else list(self._model.token_bytes(token))

    @cached_property
    def _lead(self) -> tuple[list[int], int]:
        ids = self._model.tokenize("a", bos=False)
        return ids, len(self._model.detokenize(ids))

    def decode(self, tokens: list[int]) -> str:
        """After another token, because some tokenizers drop the space that starts a text."""
        lead, length = self._lead
        return self._model.detokenize(lead + tokens)[length:]


class TextOffsets:
    """Follows a text as its tokens come, to say at which character each of them starts."""

    def __init__(self, token_names: TokenNames, start: int = 0) -> None:
        self._token_names = token_names
        self._start = start
        self._pending: list[int] = []  # The tokens since the text last ended on a whole character.
        self._text = ""

    def offsets(self, tokens: Iterable[int]) -> list[int]:
        """The tokens of one character all start at it."""
        return [self._add(token) for token in tokens]

    def _add(self, token: int) -> int:
        offset = self._start + len(self._text.rstrip(_PART_OF_A_CHARACTER))
        self._pending.append(token)
        self._text = self._token_names.decode(self._pending)
        if not self._text.endswith(_PART_OF_A_CHARACTER) or len(self._pending) == _MOST_PENDING:
            self._start, self._pending, self._text = self._start + len(self._text), [], ""
        return offset
