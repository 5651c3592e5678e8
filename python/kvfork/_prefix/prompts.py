"""The tokens of a row: its text after its prefix, with BOS where it belongs."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from kvfork import _native
from kvfork._input.arguments import as_flag, plain, refuse
from kvfork._input.cached import unlocked_cached_property
from kvfork._prefix.held import HeldPrefix, as_prefix
from kvfork._runtime.engine import Engine
from kvfork._text.oversized import last_part
from kvfork._text.pieces import Piece, Special, joined
from kvfork._text.tokenizer import Tokenizer
from kvfork.errors import ContextOverflow, InputError

Bos: TypeAlias = bool | str | None
"""Whether a text gets a start token, or the spelling of the one that it gets."""


@dataclass(frozen=True)
class Prompt:
    """The first `kept` tokens of the prefix, and then `token_ids`."""

    token_ids: list[int]
    prefix: HeldPrefix | None = None
    kept: int = 0
    truncated: int = 0
    unheld_document_tokens: int = 0
    """Where a document is in `token_ids`, and not in a prefix."""

    def __len__(self) -> int:
        return self.kept + len(self.token_ids)

    @property
    def document_tokens(self) -> int:
        """How many of the first tokens are a document's, which an answer is free to quote."""
        if self.prefix is None:
            return self.unheld_document_tokens
        origin = self.prefix.origin
        return self.kept if origin.document else min(origin.document_tokens, self.kept)

    def all_token_ids(self) -> list[int]:
        return (self.prefix.native.tokens[: self.kept] if self.prefix else []) + self.token_ids

    def native(self) -> _native.Prompt:
        if self.prefix is None:
            return _native.Prompt(self.token_ids)
        return _native.Prompt(self.token_ids, self.prefix.native, self.kept)


def as_bos(tokenizer: Tokenizer, value: object, name: str = "bos") -> Bos:
    value = plain(value)
    if isinstance(value, str) and tokenizer.special_id(Special(value)) is not None:
        return value
    if not isinstance(value, bool | None):
        refuse(name, value, "True or False, or the spelling of one of the model's special tokens")
    return value


class PromptText:
    """A text in its place. It is tokenised once, however many rows cut it to fit."""

    def __init__(
        self,
        engine: Engine,
        pieces: list[Piece],
        prefix: HeldPrefix | None = None,
        bos: Bos = None,
    ) -> None:
        self.engine, tokenizer = engine, engine.tokenizer
        self.prefix = prefix
        self.bos = as_bos(tokenizer, bos)
        self.pieces = joined(pieces)
        self._dropped = 0  # An estimate of the tokens that `shortened` left out.
        spelled = Special(self.bos) if isinstance(self.bos, str) else None
        self.start_token = tokenizer.special_id(spelled) if spelled else tokenizer.bos_id
        self.at_start = prefix is None or not prefix.origin.pieces
        if not self.at_start and tokenizer.adds_bos and self._spells_bos():
            del self.pieces[0]  # A chat template wrote it, unaware of the prefix.

    @classmethod
    def of(
        cls, engine: Engine, text: str | list[int], prefix: object, bos: Bos, special_tokens: bool
    ) -> "PromptText":
        """From a caller's arguments."""
        pieces = engine.tokenizer.pieces(
            text, special_tokens=as_flag("special_tokens", special_tokens)
        )
        return cls(engine, pieces, as_prefix(prefix), bos)

    def shortened(self) -> "PromptText":
        """For a text that is to be truncated: of an oversized one, only an end that will do."""
        found = last_part(self.engine.tokenizer, self.pieces, self.engine.info.context_length)
        if found is None:
            return self
        return self.with_pieces(self.pieces[: self._spells_bos()] + found[0], found[1])

    def with_pieces(self, pieces: list[Piece], dropped: int = 0) -> "PromptText":
        """Another text in the same place."""
        other = PromptText(self.engine, pieces, self.prefix, self.bos)
        other._dropped = self._dropped + dropped
        return other

    def has_start_token(self, prompt: Prompt) -> bool:
        if prompt.prefix and prompt.kept and prompt.prefix.first_token is not None:
            given = prompt.prefix.origin.bos
            return bool(given) or prompt.prefix.first_token == self.start_token
        return prompt.token_ids[:1] == [self.start_token]

    @unlocked_cached_property
    def tokens(self) -> Prompt:
        """Of the prefix's text and this one, joined."""
        if self.prefix is None or self.at_start or self._added_bos():
            if not (self.pieces or self.prefix or self.bos):
                raise InputError("the text is empty; give some text or a prefix, or set bos=True")
            return self.tokens_apart
        kept, token_ids = self.prefix.seam.join(self.pieces)
        return Prompt(token_ids, self.prefix, kept)

    @unlocked_cached_property
    def tokens_apart(self) -> Prompt:
        """The prefix's own tokens, and then this text's."""
        token_ids = self._added_bos() + self.engine.tokenizer.encode(
            self.pieces, at_start=self.at_start
        )
        return Prompt(token_ids, self.prefix, len(self.prefix) if self.prefix else 0)

    def encode_to_run(self) -> Prompt:
        """For a text that is to be run whole. The engine refuses one that is a little too long."""
        self.engine.refuse_oversized(*self.pieces)
        return self.tokens

    def encode_whole(self) -> Prompt:
        """For a call that can truncate, and so has a better way out to offer than the engine."""
        prompt, context_length = self.encode_to_run(), self.engine.info.context_length
        if len(prompt) > context_length:
            raise self.engine.overflow(
                f"the text has {len(prompt)} tokens{' with its prefix' if self.prefix else ''}, "
                f"but the model's context holds {context_length}; shorten it, or drop its oldest "
                'tokens with truncate="left"'
            )
        return prompt

    def encode_to_fit(self, context_length: int, new_tokens: int) -> Prompt:
        """Drops the text's oldest tokens, but not BOS, until there is room for `new_tokens`."""
        prompt = self.tokens
        if len(prompt) + new_tokens <= context_length:
            return prompt
        # The seam would hand some of the prefix's text to the tokens that are about to go.
        prompt = self.tokens_apart if self.prefix else prompt
        ids = prompt.token_ids
        excess = max(len(prompt) + new_tokens - context_length, 0)
        first = int(ids[:1] == [self.start_token])
        if excess and first + excess >= len(ids):
            raise ContextOverflow(
                f"truncating cannot help: {prompt.kept + first} tokens of prefix and BOS and "
                f"{new_tokens} new ones leave none of the model's {context_length} positions for "
                "the prompt; lower max_new_tokens, or use a shorter prefix"
            )
        kept = ids[:first] + ids[first + excess :]
        return replace(prompt, token_ids=kept, truncated=self._dropped + excess)

    def _spells_bos(self) -> bool:
        first = self.engine.tokenizer.special_id(self.pieces[0]) if self.pieces else None
        return first is not None and first == self.start_token

    def _added_bos(self) -> list[int]:
        tokenizer, first = self.engine.tokenizer, self.pieces[0] if self.pieces else ""
        by_default = self.at_start and tokenizer.adds_bos and not isinstance(first, list)
        if not (by_default if self.bos is None else self.bos):
            return []
        if self.start_token is None:
            raise InputError("bos is True, but this model has no start token; leave bos out")
        if self.prefix and self.prefix.first_token is not None:
            has_one = self.bos is True and self.prefix.origin.bos
            if has_one or self.prefix.first_token == self.start_token:
                return []
            raise InputError(
                f"bos is {self.bos!r}, but BOS goes before the prefix; make that with "
                f"bos={self.bos!r}"
            )
        given = self._spells_bos() or (isinstance(first, list) and first[0] == self.start_token)
        return [] if given else [self.start_token]
