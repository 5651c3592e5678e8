"""Which characters of a string each of its tokens stands for."""

import re
from typing import TypeAlias

from kvfork._text.pieces import Piece, Special
from kvfork._text.tokenizer import Tokenizer

Span: TypeAlias = tuple[int, int]

_UNTIL_WHITESPACE = re.compile(r"\S*")


def spans_of(tokenizer: Tokenizer, pieces: list[Piece], count: int, at_start: bool) -> list[Span]:
    """The (start, end) of each of the `count` tokens of a string's pieces.

    They leave no gap: a token covers the whitespace before it. Tokens that are parts of one
    character share its span.
    """
    spans: list[Span] = []
    position = 0
    for i, piece in enumerate(pieces):
        if isinstance(piece, Special):
            spans.append((position, position + len(piece.spelling)))
            position += len(piece.spelling)
        elif isinstance(piece, str):
            found = _with_absorbed(piece, tokenizer.spans(pieces, i, at_start=at_start))
            spans += [(position + start, position + end) for start, end in found]
            position += len(piece)

    # In place, a text may start with more or fewer tokens than it does alone.
    spans = ([(0, 0)] * count + spans)[len(spans) :]
    ends_before = [0, *(end for _, end in spans)]
    return [(min(start, edge), end) for (start, end), edge in zip(spans, ends_before, strict=False)]


def _with_absorbed(text: str, spans: list[Span]) -> list[Span]:
    """A normalizer that makes one character of several, as NFC does, reports only the first."""
    grown, edge = {}, 0
    for start, end in [*spans, (len(text), len(text))]:
        if start > edge > 0 and (absorbed := _UNTIL_WHITESPACE.match(text, edge, start)):
            grown[edge] = absorbed.end()
        edge = max(edge, end)
    return [(start, grown.get(end, end)) for start, end in spans]
