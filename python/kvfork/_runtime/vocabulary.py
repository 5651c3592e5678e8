"""A model's tokens, as constrained output needs them."""

from __future__ import annotations

import os
import threading
from types import ModuleType
from typing import TYPE_CHECKING

from kvfork import _native
from kvfork._text.tokenizer import Tokenizer
from kvfork.errors import ModelError

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer


class Vocabulary:
    """llguidance's tokenizer is built at first use. Any thread may use it.

    Sets of tokens are Python ints, with a bit for each.
    """

    def __init__(self, tokenizer: Tokenizer, info: _native.ModelInfo) -> None:
        self._tokenizer = tokenizer
        self._mask_bytes = 4 * -(-info.vocab_size // 32)
        self._size = info.vocab_size
        self.end_tokens = sum(1 << token for token in set(info.end_tokens))
        self._text_tokens = ((1 << info.vocab_size) - 1) & ~self.end_tokens
        self._built: LLTokenizer | None = None
        self._locks: dict[int, threading.Lock] = {}  # By process: a fork may copy one that is held.

    def mask(self, tokens: int) -> _native.TokenMask:
        return _native.TokenMask(tokens.to_bytes(self._mask_bytes, "little"))

    def text_allowed_by(self, matcher: LLMatcher) -> int:
        tokens = int.from_bytes(matcher.compute_bitmask(), "little")
        built = self._built
        # Where the grammar dictates text that spells a special token, the mask holds that token.
        only = tokens.bit_length() - 1
        is_special = built and tokens.bit_count() == 1 and built.is_special_token(only)
        if built and is_special and not matcher.validate_tokens([only]):
            dictated = matcher.compute_ff_bytes().decode(errors="ignore")
            tokens = sum(1 << token for token in built.greedy_tokenize(dictated)[:1])
        return tokens & self._text_tokens

    def spell(self, text: str) -> list[int]:
        """Tokens of just these characters. It comes after `for_llguidance`."""
        assert self._built is not None
        return self._built.greedy_tokenize(text)

    def special_ids(self, library: ModuleType) -> frozenset[int]:
        """Those that llguidance takes for no text, less the end tokens."""
        built, added = self.for_llguidance(library), self._tokenizer.added_ids
        special = filter(built.is_special_token, added)
        return frozenset(token for token in special if self._text_tokens >> token & 1)

    def for_llguidance(self, library: ModuleType) -> LLTokenizer:
        backend = self._tokenizer.require()
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._built is None:
                # It insists on an end token. A model may have none, so it gets a stand-in.
                end = self._tokenizer.unused_id
                self._text_tokens &= ~(1 << end)
                size = max(self._size, backend.get_vocab_size())
                try:
                    self._built = library.LLTokenizer(backend.to_str(), size, end)
                except ValueError as error:
                    raise ModelError(
                        f"llguidance cannot read this model's tokenizer: {error}. "
                        "Leave out json_schema, regex and tools, or use another model."
                    ) from None
            return self._built
