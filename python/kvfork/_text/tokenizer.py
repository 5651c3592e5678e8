"""A model's tokenizer, set up so that only the caller decides what is a special token."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import tokenizers

from kvfork._memory import check_room
from kvfork._text.pieces import Piece, Special, joined
from kvfork.errors import InputError, ModelError

T = TypeVar("T")

# Marks a spelling as plain text. It is a lone surrogate, which no caller's string may hold.
_ESCAPE = "\udfff"
# Only the backend's batch call lets other threads run. It starts a pool of its own, which is worth
# it from this many characters.
_LONG_TEXT = 100_000
_WORKING_BYTES = 160  # What the backend takes for each byte of a text.


class Tokenizer:
    """Safe to use from any thread: nothing in it changes after it is made."""

    def __init__(self, backend: tokenizers.Tokenizer | None, start_token: str | int | None) -> None:
        """`start_token` is the BOS of a tokenizer that adds none by itself."""
        self._backend = backend
        self._specials: dict[str, tuple[int, tokenizers.AddedToken]] = {}
        self.adds_bos = False
        self.bos_id = start_token if isinstance(start_token, int) else None
        if backend is None:
            return

        added = backend.get_added_tokens_decoder()
        self._specials = {t.content: (i, t) for i, t in added.items() if t.special}
        backend.encode_special_tokens = True  # That is, encode their spellings as plain text.
        sample = _guarded(backend.encode, "a")
        if sample.special_tokens_mask[:1] == [1]:
            self.adds_bos, self.bos_id = True, sample.ids[0]
        elif isinstance(start_token, str):
            self.bos_id = backend.token_to_id(start_token)

        # SentencePiece puts a space before the start of a text. Text that goes on from something
        # is encoded and decoded after this token of ours, so that it is not at the start.
        self._spacer = f"<{os.urandom(12).hex()}>"
        backend.add_tokens([tokenizers.AddedToken(self._spacer, normalized=False)])
        self._spacer_id: int = self.encoding(self._spacer).ids[0]

    @property
    def available(self) -> bool:
        """Without a tokenizer, token ids pass through and strings are refused."""
        return self._backend is not None

    @property
    def unused_id(self) -> int:
        """A token of the backend's that is not the model's, and has no text."""
        self.require()
        return self._spacer_id

    def require(self) -> tokenizers.Tokenizer:
        if self._backend is None:
            raise InputError(
                "this model's folder has no tokenizer.json (or vocab.json and merges.txt), so it "
                "cannot work on strings; pass token ids, or save its tokenizer there"
            )
        return self._backend

    def special_id(self, piece: Piece) -> int | None:
        found = self._specials.get(piece.spelling) if isinstance(piece, Special) else None
        return found[0] if found else None

    def escape(self, text: str) -> str:
        """Hides the special tokens that `text` spells from `split`."""
        return self._special_starts.sub(rf"\g<0>{_ESCAPE}", text)

    def split(self, text: str) -> list[Piece]:
        """Picks out the special tokens that `text` spells."""
        parts = self._special_spellings.split(text)
        return joined(
            Special(part) if i % 2 else part.replace(_ESCAPE, "") for i, part in enumerate(parts)
        )

    def encode(self, pieces: Sequence[Piece], *, at_start: bool) -> list[int]:
        """The ids of `joined` pieces, without BOS."""
        ids: list[int] = []
        for i, piece in enumerate(pieces):
            if isinstance(piece, Special):
                ids.append(self._specials[piece.spelling][0])
            elif isinstance(piece, str):
                ids += self._encode_string(self._unswallowed(pieces, i, piece), at_start and i == 0)
            else:
                ids += piece
        return ids

    def encoding(self, text: str) -> tokenizers.Encoding:
        """The backend's own result, without BOS."""
        backend = self.require()
        if len(text) < _LONG_TEXT:
            return _guarded(backend.encode, text, add_special_tokens=False)
        # The backend ends the process when it runs out of memory.
        nbytes = len(text.encode()) * _WORKING_BYTES
        check_room(f"the tokens of {len(text):,} characters", nbytes, "split the text")
        found: list[tokenizers.Encoding] = _guarded(
            backend.encode_batch, [text], add_special_tokens=False
        )
        return found[0]

    def decode(self, ids: Sequence[int], *, at_start: bool, skip_special: bool = False) -> str:
        """Ids past the tokenizer's own, which pad many a model's vocabulary, have no text."""
        backend = self.require()
        known = [i for i in ids if i != self._spacer_id]
        if at_start:
            return str(_guarded(backend.decode, known, skip_special))
        spaced = _guarded(backend.decode, [self._spacer_id, *known], skip_special)
        return str(spaced)[len(self._spacer) :]

    def spans(self, pieces: Sequence[Piece], i: int, *, at_start: bool) -> list[tuple[int, int]]:
        """Where each token of the string `pieces[i]` lies in it."""
        text = str(pieces[i])
        kept, spacer = (
            self._unswallowed(pieces, i, text),
            "" if at_start and i == 0 else self._spacer,
        )
        shift = text.find(kept) - len(spacer)
        found = self.encoding(spacer + kept).offsets[bool(spacer) :]
        return [(start + shift, end + shift) for start, end in found]

    def _encode_string(self, text: str, at_start: bool) -> list[int]:
        spaced = text if at_start else self._spacer + text
        ids: list[int] = self.encoding(spaced).ids
        return ids if at_start else ids[1:]

    def _unswallowed(self, pieces: Sequence[Piece], i: int, text: str) -> str:
        """Some special tokens swallow the whitespace beside them."""
        before = pieces[i - 1] if i > 0 else None
        after = pieces[i + 1] if i + 1 < len(pieces) else None
        if isinstance(before, Special) and self._specials[before.spelling][1].rstrip:
            text = text.lstrip()
        if isinstance(after, Special) and self._specials[after.spelling][1].lstrip:
            text = text.rstrip()
        return text

    def _any_special(self) -> str:
        longest_first = sorted(self._specials, key=len, reverse=True)
        return "|".join(map(re.escape, longest_first)) or "(?!)"

    @cached_property
    def _special_spellings(self) -> re.Pattern[str]:
        return re.compile(f"({self._any_special()})(?!{_ESCAPE})")

    @cached_property
    def _special_starts(self) -> re.Pattern[str]:
        # The class in front spares most characters a trial of each of what may be thousands.
        firsts = "".join(sorted({re.escape(spelling[:1]) for spelling in self._specials}))
        start = f"(?=[{firsts}])" if firsts else ""
        return re.compile(f"{start}(?={self._any_special()}).", re.DOTALL)


def is_backend_failure(error: BaseException) -> bool:
    """The tokenizers package raises a bare Exception, or a panic, which is not even that."""
    return type(error) is Exception or type(error).__name__ == "PanicException"


def _guarded(call: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    try:
        return call(*arguments, **keywords)
    except BaseException as error:
        if not is_backend_failure(error):
            raise
        raise ModelError(
            f"The model's tokenizer failed: {error}. Download or save it again."
        ) from error
