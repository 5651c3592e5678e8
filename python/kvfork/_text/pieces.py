"""Text on its way to the tokenizer, with the special tokens already picked out.

A string piece is always plain text, whatever it spells. That is what keeps a document from ending
a turn of the chat that it is quoted in.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Special:
    spelling: str


Piece: TypeAlias = str | Special | list[int]


def joined(pieces: Iterable[Piece]) -> list[Piece]:
    """The same text with no empty piece, and no two strings side by side."""
    result: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, str) and result and isinstance(result[-1], str):
            result[-1] += piece
        elif piece:
            result.append(piece)
    return result
