"""A model's tokenizer, set up so that only the caller decides what is a special token."""

import os
import re
from collections.abc import Sequence
from functools import cached_property

import tokenizers

from kvfork._input.memory import check_room
from kvfork._text import markers
from kvfork._text.backend import guarded, make_special, open_backend, without_opening_space
from kvfork._text.files import TokenizerFiles
from kvfork._text.pieces import Piece, Special, joined
from kvfork.errors import InputError

# Only the backend's batch call lets other threads run. It starts a pool of its own, which is worth
# it from this many characters.
_LONG_TEXT = 100_000
_WORKING_BYTES = 160  # What the backend takes for each byte of a text.

_STARTS_A_TEXT = re.compile(r"^<s>$|text|begin|bos", re.IGNORECASE)
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE spells a printable byte as itself, and the others as U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + i): byte for i, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


class Tokenizer:
    """Safe to use from any thread: nothing in it changes after it is made, but for caches."""

    def __init__(self, files: TokenizerFiles) -> None:
        self._backend = backend = open_backend(files)
        self.files = files
        added = backend.get_added_tokens_decoder() if backend else {}
        self._unmarked = markers.unmarked(
            [t.content for t in added.values() if not t.special], files
        )
        self._specials = {
            t.content: (i, t) for i, t in added.items() if t.special or t.content in self._unmarked
        }
        self.added_ids = list(added)
        self.marker_spellings = {i: spelling for spelling, (i, _) in self._specials.items()}
        self._skipped_ids = {i for i, token in added.items() if token.special}
        self.markers = markers.Spellings(self._specials)
        self._unmarked_spellings = markers.Spellings(self._unmarked)
        named = {name: self._specials.get(s) for name, s in files.named_tokens().items()}
        self.named_ids = {name: found[0] for name, found in named.items() if found}
        """Such as {"eos_token": 2}."""
        self.adds_bos = False
        self.closing_ids: list[int] = []
        """What the tokenizer itself puts after a text. Only an embedding is made with them."""
        self._spellings: dict[int, str] = {}
        self.bos_id = self._start_token(files, added)
        if backend is None:
            return

        make_special(backend, sorted(self._unmarked))
        backend.encode_special_tokens = True  # That is, encode their spellings as plain text.
        sample = guarded(backend.encode, "a")
        if sample.special_tokens_mask[:1] == [1]:
            self.adds_bos, self.bos_id = True, sample.ids[0]
        own = [i for i, added in enumerate(sample.special_tokens_mask) if not added]
        self.closing_ids = sample.ids[own[-1] + 1 :] if own else []

        # A token of ours, which stands for whatever token a text comes after.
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
                if self.files.gguf is None
                else "this GGUF file has no tokenizer, so it cannot work on strings; pass token ids"
            )
        return self._backend

    def special_id(self, piece: Piece) -> int | None:
        found = self._specials.get(piece.spelling) if isinstance(piece, Special) else None
        return found[0] if found else None

    @cached_property
    def turn_markers(self) -> markers.Spellings:
        """What is escaped in the assistant's messages, whose other markers the model wrote."""
        inner = markers.within_replies(self._specials, self.files)
        return markers.Spellings(self._specials.keys() - inner)

    def is_start(self, piece: Piece | None) -> bool:
        """Whether a string after this piece, the first of a text, is still the text's start."""
        starts = (self.bos_id, *self.named_ids.values())
        return isinstance(piece, list) and len(piece) == 1 and piece[0] in starts

    def pieces(self, text: str | list[int], *, special_tokens: bool = False) -> list[Piece]:
        """Of a prompt that goes through no template."""
        if not isinstance(text, str):
            return joined([text])
        return (self.markers if special_tokens else self._unmarked_spellings).split(text)

    def encode(self, pieces: Sequence[Piece], *, at_start: bool) -> list[int]:
        """The ids of `joined` pieces, without BOS."""
        ids: list[int] = []
        for i, piece in enumerate(pieces):
            if isinstance(piece, Special):
                ids.append(self._specials[piece.spelling][0])
            elif isinstance(piece, str):
                encoding, spacers, _ = self._in_place(pieces, i, at_start)
                ids += encoding.ids[spacers:]
            else:
                ids += piece
        return ids

    def spans(self, pieces: Sequence[Piece], i: int, *, at_start: bool) -> list[tuple[int, int]]:
        """Where each token of the string `pieces[i]` lies in it."""
        encoding, spacers, shift = self._in_place(pieces, i, at_start)
        return [(start + shift, end + shift) for start, end in encoding.offsets[spacers:]]

    def encoding(self, text: str, *, goes_on: bool = False) -> tokenizers.Encoding:
        """The backend's own result, without BOS."""
        backend = self._backend_for_going_on if goes_on else self.require()
        if len(text) < _LONG_TEXT:
            return guarded(backend.encode, text, add_special_tokens=False)
        # The backend ends the process when it runs out of memory.
        nbytes = len(text.encode()) * _WORKING_BYTES
        check_room(f"the tokens of {len(text):,} characters", nbytes, "split the text")
        found: list[tokenizers.Encoding] = guarded(
            backend.encode_batch, [text], add_special_tokens=False
        )
        return found[0]

    def decode(self, ids: Sequence[int], *, at_start: bool, skip_special: bool = False) -> str:
        """Ids past the tokenizer's own, which pad many a model's vocabulary, have no text."""
        backend, skipped = self.require(), self._skipped_ids if skip_special else ()
        known = [i for i in ids if i != self._spacer_id and i not in skipped]
        if at_start:
            return str(guarded(backend.decode, known, False))
        return str(guarded(backend.decode, [self._spacer_id, *known], False))[len(self._spacer) :]

    def token_bytes(self, token: int) -> bytes:
        text = self.decode([token], at_start=False)
        if "\N{REPLACEMENT CHARACTER}" in text:
            spelling = self.require().id_to_token(token) or ""
            if byte := _FALLBACK_BYTE.fullmatch(spelling):
                return bytes.fromhex(byte[1])
            if _BYTE_OF.keys() >= set(spelling):
                return bytes(_BYTE_OF[character] for character in spelling)
        return text.encode()

    def spelling(self, ids: Sequence[int]) -> str:
        """Their text, or their bytes if they cut a character. Empty without a tokenizer."""
        spelled = b"".join(map(self.token_bytes, ids)) if self.available else b""
        try:
            return spelled.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelled)

    def spellings(self, ids: Sequence[int]) -> list[str]:
        for token in set(ids).difference(self._spellings):
            self._spellings[token] = self.spelling([token])
        return [self._spellings[token] for token in ids]

    def _in_place(
        self, pieces: Sequence[Piece], i: int, at_start: bool
    ) -> tuple[tokenizers.Encoding, int, int]:
        """Encodes the string `pieces[i]`. Also gives the tokens to skip, and the offsets' shift.

        This alone decides what a string's place does to it. Many tokenizers open a text with a
        space, and some do so again after a special token. Nowhere else does a string gain one.
        """
        whole = text = str(pieces[i])
        before = pieces[i - 1] if i > 0 else None
        after = pieces[i + 1] if i + 1 < len(pieces) else None
        # Some special tokens swallow the whitespace beside them.
        if isinstance(before, Special) and self._specials[before.spelling][1].rstrip:
            text = text.lstrip()
        shift = len(whole) - len(text)
        if isinstance(after, Special) and self._specials[after.spelling][1].lstrip:
            text = text.rstrip()

        if isinstance(before, Special):
            return self.encoding(self._spacer + text), 1, shift - len(self._spacer)
        opens = at_start and (i == 0 or (i == 1 and self.is_start(before)))
        return self.encoding(text, goes_on=not opens), 0, shift

    @cached_property
    def _backend_for_going_on(self) -> tokenizers.Tokenizer:
        """Only a tokenizer that changes the start of a text needs the copy, which is slow."""
        backend = self.require()
        samples = ["a", " a"]
        kept = [self.decode(self.encoding(text).ids, at_start=False) for text in samples]
        return backend if kept == samples else guarded(without_opening_space, backend)

    def _start_token(
        self, files: TokenizerFiles, added: dict[int, tokenizers.AddedToken]
    ) -> int | None:
        """For a tokenizer that adds no BOS: the token that parts documents, and opens no turn."""
        templates = files.template_text
        ends = [self.special_id(Special("<|endoftext|>")), self.named_ids.get("eos_token")]
        for token in [self.named_ids.get("bos_token"), files.bos_token_id, *ends]:
            if isinstance(token, int):
                spelling = added[token].content if token in added else "<s>"
                in_turns = spelling in templates or spelling.startswith("<|im_")
                if not in_turns or _STARTS_A_TEXT.search(spelling):
                    return token
        return None
