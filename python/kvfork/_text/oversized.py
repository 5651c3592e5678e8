"""Texts far longer than a context. Tokens take far more memory than text, so few are made."""

import functools
from collections.abc import Iterator, Sequence

from kvfork._input.limits import MAX_COUNTED_CHARACTERS
from kvfork._text.pieces import Piece
from kvfork._text.tokenizer import Tokenizer

_CHUNK_CHARACTERS = 1 << 15
_TOKENS_PER_CUT = 16  # More than cutting a text adds to its count.


def oversized_length(tokenizer: Tokenizer, pieces: Sequence[Piece], context_length: int) -> int:
    """In characters. 0 if it may fit, or is short enough to be refused with its exact count."""
    characters = _characters(pieces)
    if characters <= MAX_COUNTED_CHARACTERS:
        return 0
    return characters if _enough_for(tokenizer, pieces, context_length + 1) else 0


def last_part(
    tokenizer: Tokenizer, pieces: list[Piece], context_length: int
) -> tuple[list[Piece], int] | None:
    """An end of the text that overfills the context, and an estimate of the tokens before it."""
    if _characters(pieces) <= MAX_COUNTED_CHARACTERS:
        return None
    if (found := _enough_for(tokenizer, pieces, 2 * context_length)) is None:
        return None
    i, start, tokens = found
    kept: list[Piece] = [str(pieces[i])[start:], *pieces[i + 1 :]]
    return kept, round(tokens * (_characters(pieces) / _characters(kept) - 1))


def _enough_for(
    tokenizer: Tokenizer, pieces: Sequence[Piece], most: int
) -> tuple[int, int, int] | None:
    """The piece and character after which there are surely over `most` tokens, and how many."""
    # Long tokens are runs of one character, whose chunks are all alike.
    count = functools.lru_cache(maxsize=16)(lambda chunk: len(tokenizer.encoding(chunk)))
    tokens = doubt = 0
    for i, start, chunk in _chunks_from_end(pieces):
        tokens += count(chunk) + (i > 0 and not start)  # The piece before it is a token or more.
        doubt += _TOKENS_PER_CUT if start else 1
        if tokens - doubt > most:
            return i, start, tokens
    return None


def _chunks_from_end(pieces: Sequence[Piece]) -> Iterator[tuple[int, int, str]]:
    for i, text in reversed(list(enumerate(pieces))):
        if isinstance(text, str):
            for start in reversed(range(0, len(text), _CHUNK_CHARACTERS)):
                yield i, start, text[start : start + _CHUNK_CHARACTERS]


def _characters(pieces: Sequence[Piece]) -> int:
    return sum(len(piece) for piece in pieces if isinstance(piece, str))
