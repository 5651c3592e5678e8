"""The tokens of a row: its text after its prefix, with BOS where it belongs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from kvfork import _native
from kvfork._input.arguments import as_flag, plain, refuse
from kvfork._text.pieces import Piece, Special, joined
from kvfork._text.tokenizer import Tokenizer
from kvfork._text.vast import last_part, refuse_if_vast
from kvfork.errors import ContextOverflow, InputError
from kvfork.prefix import Prefix

Bos: TypeAlias = bool | str | None
"""Whether a text gets a start token, or the spelling of the one that it gets."""


@dataclass(frozen=True)
class Prompt:
    """The first `kept` tokens of the prefix, and then `token_ids`."""

    token_ids: list[int]
    prefix: Prefix | None = None
    kept: int = 0
    truncated: int = 0

    def __len__(self) -> int:
        return self.kept + len(self.token_ids)

    @property
    def document_tokens(self) -> int:
        """How many of the first tokens are a document's, which an answer is free to quote."""
        if self.prefix is None:
            return 0
        origin = self.prefix._origin
        return self.kept if origin.document else min(origin.document_tokens, self.kept)

    def all_token_ids(self) -> list[int]:
        return (self.prefix.token_ids[: self.kept] if self.prefix else []) + self.token_ids

    def native(self) -> _native.Prompt:
        if self.prefix is None:
            return _native.Prompt(self.token_ids)
        return _native.Prompt(self.token_ids, self.prefix._native, self.kept)


def as_bos(tokenizer: Tokenizer, value: object) -> Bos:
    value = plain(value)
    if isinstance(value, str) and tokenizer.special_id(Special(value)) is not None:
        return value
    if not isinstance(value, bool | None):
        refuse("bos", value, "True or False, or the spelling of one of the model's special tokens")
    return value


def as_prefix(value: object) -> Prefix | None:
    if value is not None and not isinstance(value, Prefix):
        refuse("prefix", value, "a Prefix, such as model.prefix(text) or document.prefix")
    return value


class PromptText:
    """A text in its place. It is tokenised once, however many rows cut it to fit."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        pieces: list[Piece],
        prefix: Prefix | None = None,
        bos: Bos = None,
    ) -> None:
        self._tokenizer = tokenizer
        self.prefix = prefix
        self.bos = as_bos(tokenizer, bos)
        self.pieces = joined(pieces)
        self._dropped = 0  # An estimate of the tokens that `shortened` left out.
        spelled = Special(self.bos) if isinstance(self.bos, str) else None
        self.start_token = tokenizer.special_id(spelled) if spelled else tokenizer.bos_id
        self.at_start = prefix is None or not prefix._origin.pieces
        if not self.at_start and tokenizer.adds_bos and self._spells_bos():
            del self.pieces[0]  # A chat template wrote it, unaware of the prefix.

    @classmethod
    def of(
        cls,
        tokenizer: Tokenizer,
        text: str | list[int],
        prefix: Prefix | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
    ) -> "PromptText":
        as_tokens = as_flag("special_tokens", special_tokens)
        return cls(tokenizer, tokenizer.pieces(text, special_tokens=as_tokens), prefix, bos)

    def shortened(self, context_length: int) -> "PromptText":
        """For a text that is to be truncated: of a vast one, only an end that is long enough."""
        if (found := last_part(self._tokenizer, self.pieces, context_length)) is None:
            return self
        return self.with_pieces(self.pieces[: self._spells_bos()] + found[0], found[1])

    def with_pieces(self, pieces: list[Piece], dropped: int = 0) -> "PromptText":
        """Another text in the same place."""
        other = PromptText(self._tokenizer, pieces, self.prefix, self.bos)
        other._dropped = self._dropped + dropped
        return other

    def has_start_token(self, prompt: Prompt) -> bool:
        if prompt.prefix and prompt.kept and prompt.prefix._first_token is not None:
            given = prompt.prefix._origin.bos
            return bool(given) or prompt.prefix._first_token == self.start_token
        return prompt.token_ids[:1] == [self.start_token]

    def encode(self) -> Prompt:
        """The tokens of the prefix's text and this one, joined."""
        return self._joined

    @cached_property
    def _joined(self) -> Prompt:
        if self.prefix is None or self.at_start or self._added_bos():
            if not (self.pieces or self.prefix or self.bos):
                raise InputError("the text is empty; give some text or a prefix, or set bos=True")
            return self.encode_alone()
        kept, token_ids = self.prefix._seam.join(self.pieces)
        return Prompt(token_ids, self.prefix, kept)

    def encode_alone(self) -> Prompt:
        """The prefix's own tokens, and then this text's."""
        return self._alone

    @cached_property
    def _alone(self) -> Prompt:
        token_ids = self._added_bos() + self._tokenizer.encode(self.pieces, at_start=self.at_start)
        return Prompt(token_ids, self.prefix, len(self.prefix) if self.prefix else 0)

    def encode_for(self, context_length: int) -> Prompt:
        """For a text that is to be run whole. The engine refuses one that is a little too long."""
        refuse_if_vast(self._tokenizer, self.pieces, context_length)
        return self.encode()

    def encode_whole(self, context_length: int) -> Prompt:
        """For a call that can truncate, and so has a better way out to offer than the engine."""
        prompt = self.encode_for(context_length)
        if len(prompt) > context_length:
            raise ContextOverflow(
                f"the text has {len(prompt)} tokens{' with its prefix' if self.prefix else ''}, "
                f"but the model's context holds {context_length}; shorten it, or drop its oldest "
                'tokens with truncate="left"'
            )
        return prompt

    def encode_to_fit(self, context_length: int, new_tokens: int) -> Prompt:
        """Drops the text's oldest tokens, but not BOS, until there is room for `new_tokens`."""
        prompt = self.encode()
        if len(prompt) + new_tokens <= context_length:
            return prompt
        # The seam would hand some of the prefix's text to the tokens that are about to go.
        prompt = self.encode_alone() if self.prefix else prompt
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
        first = self._tokenizer.special_id(self.pieces[0]) if self.pieces else None
        return first is not None and first == self.start_token

    def _added_bos(self) -> list[int]:
        tokenizer, first = self._tokenizer, self.pieces[0] if self.pieces else ""
        by_default = self.at_start and tokenizer.adds_bos and not isinstance(first, list)
        if not (by_default if self.bos is None else self.bos):
            return []
        if self.start_token is None:
            raise InputError("bos is True, but this model has no start token; leave bos out")
        if self.prefix and self.prefix._first_token is not None:
            has_one = self.bos is True and self.prefix._origin.bos
            if has_one or self.prefix._first_token == self.start_token:
                return []
            raise InputError(
                f"bos is {self.bos!r}, but BOS goes before the prefix; make that with "
                f"bos={self.bos!r}"
            )
        given = self._spells_bos() or (isinstance(first, list) and first[0] == self.start_token)
        return [] if given else [self.start_token]
