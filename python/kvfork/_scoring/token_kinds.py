"""The vocabulary, sorted by what a token does to the text before it."""

import unicodedata
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from kvfork import _native
from kvfork._runtime.engine import Engine
from kvfork._text.tokenizer import Tokenizer


class Tokens:
    """A set that both Python and the engine can read."""

    def __init__(self, ids: set[int]) -> None:
        self.ids = frozenset(ids)
        self.native = _native.TokenSet(list(ids))


@dataclass(frozen=True)
class TokenKinds:
    spaced: frozenset[int]
    """The tokens that start with whitespace."""
    boundaries: Tokens
    """Those, and the end tokens: what can follow a word and its punctuation."""
    unspaced: Tokens
    """What can open a text whose first word has no space before it."""
    phrase_ends: Tokens
    """The end tokens, and those that start with punctuation or a line break."""
    word_ends: Tokens
    """Those, and the spaced ones."""


_kinds: WeakKeyDictionary[Tokenizer, TokenKinds] = WeakKeyDictionary()


def token_kinds(engine: Engine) -> TokenKinds:
    tokenizer = engine.tokenizer
    if tokenizer not in _kinds:
        ids, ends = range(engine.info.vocab_size), {*engine.info.end_tokens}
        firsts = [tokenizer.decode([i], at_start=False)[:1] for i in ids if tokenizer.available]
        spaced = {i for i, first in enumerate(firsts) if first.isspace()}
        closing = ends | {i for i, first in enumerate(firsts) if _ends_a_phrase(first)}
        _kinds[tokenizer] = TokenKinds(
            frozenset(spaced),
            Tokens(spaced | ends),
            Tokens({*ids} - spaced),
            Tokens(closing),
            Tokens(closing | spaced),
        )
    return _kinds[tokenizer]


def _ends_a_phrase(first: str) -> bool:
    return first in ("\r", "\n") or (bool(first) and unicodedata.category(first)[0] == "P")
