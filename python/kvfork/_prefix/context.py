"""The seam rule: how a text that is to be scored is joined to what comes before it.

Whitespace that ends the context moves to the text, and the context then keeps its own tokens. So
every text after one context is predicted from the same tokens, and their scores are comparable.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from kvfork._input.arguments import as_flag
from kvfork._input.cached import unlocked_cached_property
from kvfork._prefix.held import HeldPrefix
from kvfork._prefix.prompts import Bos, Prompt, PromptText
from kvfork._runtime.engine import Engine
from kvfork._text.pieces import Piece, joined
from kvfork._text.seam import Seam, agreeing
from kvfork._text.spans import Span, spans_of
from kvfork._text.tokenizer import Tokenizer
from kvfork.errors import ContextOverflow

# Whitespace changes only the tokens beside it, so this much of a long prefix is usually enough.
_NEAR_CHARACTERS = 256


@dataclass(frozen=True)
class Continuation:
    """A text's tokens, and those that come before them."""

    before: Prompt
    token_ids: list[int]
    offsets: list[Span] | None = None
    """None for a text of token ids."""
    merged: bool = False
    moved: str = ""
    """The whitespace that the text took from its context."""
    bos: bool = False
    """Whether a start token comes first."""

    def with_added_bos(self) -> "Continuation":
        """For a call in which a BOS that was added counts as the text's first token."""
        before = self.before
        if not self.bos or (before.prefix and before.prefix.origin.pieces):
            return self
        added = before.token_ids
        offsets = None if self.offsets is None else [(0, 0)] * len(added) + self.offsets
        ids = added + self.token_ids
        return replace(self, before=replace(before, token_ids=[]), token_ids=ids, offsets=offsets)

    def whole(self) -> Prompt:
        return replace(self.before, token_ids=self.before.token_ids + self.token_ids)


class Context:
    """A prefix and a context, tokenised once for any number of texts."""

    def __init__(
        self,
        engine: Engine,
        context: str | list[int],
        prefix: HeldPrefix | None,
        bos: Bos,
        special_tokens: bool = False,
        separator: str = "",
        truncate: bool = False,
    ) -> None:
        """With `truncate`, it loses its oldest tokens where a text would not fit after it."""
        self._engine = engine
        self._tokenizer = engine.tokenizer
        self._truncate = truncate
        self._special_tokens = as_flag("special_tokens", special_tokens)
        given = PromptText(engine, self._pieces(context) + self._pieces(separator), prefix, bos)
        self._given = given.shortened() if truncate else given

    def place(
        self, text: str | list[int], *, in_windows: bool = False, end_token: int | None = None
    ) -> Continuation:
        if not in_windows:
            self._engine.refuse_oversized(*([] if self._truncate else self._given.pieces), text)
        is_string = isinstance(text, str)
        context = self._trimmed if is_string and text else self._untrimmed
        pieces = self._pieces(context.moved + text if isinstance(text, str) else text)
        placed = context.place(pieces)
        if is_string:
            spans = spans_of(self._tokenizer, pieces, len(placed.token_ids), context.at_start)
            shift = len(context.moved)
            placed = replace(
                placed, offsets=[(max(a - shift, 0), max(b - shift, 0)) for a, b in spans]
            )
        if end_token is not None:
            offsets = None if placed.offsets is None else [*placed.offsets, (len(text), len(text))]
            placed = replace(placed, token_ids=[*placed.token_ids, end_token], offsets=offsets)
        limit = self._engine.info.context_length + 1  # The last token is only predicted.
        if not self._truncate or len(placed.whole()) <= limit:
            return placed
        return replace(placed, before=context.cut_to_fit(limit, len(placed.token_ids)))

    def _pieces(self, text: str | list[int]) -> list[Piece]:
        return self._tokenizer.pieces(text, special_tokens=self._special_tokens)

    @unlocked_cached_property
    def _untrimmed(self) -> "EncodedContext":
        return EncodedContext(self._given)

    @unlocked_cached_property
    def _trimmed(self) -> "EncodedContext":
        pieces, moved = without_last_whitespace(self._given.pieces)
        return EncodedContext(self._given.with_pieces(pieces), moved, trim_prefix=not pieces)


class EncodedContext:
    """What comes before a text, with tokens that no text can change."""

    def __init__(self, own: PromptText, moved: str = "", *, trim_prefix: bool = False) -> None:
        self._tokenizer = tokenizer = own.engine.tokenizer
        self._own = own
        self.moved = moved
        self.at_start = own.at_start and not own.pieces
        self._pieces = joined([*(own.prefix.origin.pieces if own.prefix else []), *own.pieces])
        self._prompt = own.tokens if own.pieces else own.tokens_apart if own.prefix else Prompt([])
        if trim_prefix and own.prefix:
            self._pieces, whitespace = without_last_whitespace(self._pieces)
            if whitespace:
                self._prompt = _trimmed_prefix(tokenizer, own.prefix, self._pieces, whitespace)
                self.moved, self.at_start = whitespace + moved, not self._pieces

    def place(self, pieces: list[Piece]) -> Continuation:
        own = self._own
        if own.at_start and not own.pieces:
            # Only the text can say whether BOS is due.
            prompt = own.with_pieces(pieces).tokens_apart
            ids = self._tokenizer.encode(pieces, at_start=True)
            bos = prompt.token_ids[: len(prompt.token_ids) - len(ids)]
            return self._placed(replace(prompt, token_ids=bos), ids, merged=False)
        if self.at_start:
            ids, merged = self._tokenizer.encode(pieces, at_start=True), False
        else:
            ids, merged = after_seam(self._tokenizer, self._seam, len(self._prompt), pieces)
        return self._placed(self._prompt, ids, merged)

    def _placed(self, before: Prompt, ids: list[int], merged: bool) -> Continuation:
        has_bos = self._own.has_start_token(before)
        return Continuation(before, ids, None, merged, self.moved, has_bos)

    def cut_to_fit(self, limit: int, text_tokens: int) -> Prompt:
        if self._own.pieces:
            with suppress(ContextOverflow):
                return self._own.encode_to_fit(limit, text_tokens)
        raise ContextOverflow(
            f"truncating cannot help: it shortens only the context, and the text's {text_tokens} "
            f"tokens, with any prefix and BOS, fill the model's {limit - 1} positions; pass window="
        )

    @unlocked_cached_property
    def _seam(self) -> Seam:
        return Seam(self._tokenizer, self._pieces, self._prompt.all_token_ids())


def after_seam(
    tokenizer: Tokenizer, seam: Seam, length: int, pieces: list[Piece]
) -> tuple[list[int], bool]:
    """The tokens of `pieces` after a seam's `length`, and whether one would have spanned it."""
    kept, token_ids = seam.join(pieces)
    if kept == length and (token_ids or not pieces):
        return token_ids, False
    return tokenizer.encode(pieces, at_start=False), True


def without_last_whitespace(pieces: list[Piece]) -> tuple[list[Piece], str]:
    if not pieces or not isinstance(last := pieces[-1], str):
        return pieces, ""
    kept = last.rstrip()
    return joined([*pieces[:-1], kept]), last[len(kept) :]


def _trimmed_prefix(
    tokenizer: Tokenizer, prefix: HeldPrefix, pieces: list[Piece], whitespace: str
) -> Prompt:
    """The tokens of `pieces`, forked from a prefix whose text has `whitespace` after them."""
    last, held = pieces[-1] if pieces else "", prefix.native.tokens
    near: list[Piece] = [last[-_NEAR_CHARACTERS:]] if isinstance(last, str) else pieces
    for end in (joined(near), pieces):
        short = tokenizer.encode(end, at_start=True)
        long = tokenizer.encode(joined([*end, whitespace]), at_start=True)
        same = agreeing(short, long)
        kept = len(held) - len(long[same:])
        if same > 0 and held[kept - 1 :] == long[same - 1 :]:
            break
    return Prompt(short[same:], prefix, kept)
