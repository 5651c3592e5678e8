"""The tokens of a row: its text after its prefix, with BOS where it belongs."""

from dataclasses import dataclass, replace
from functools import cached_property

from kvfork import _native
from kvfork._arguments import as_flag, refuse
from kvfork._text.pieces import Piece, joined
from kvfork._text.tokenizer import Tokenizer
from kvfork.errors import ContextOverflow, InputError
from kvfork.prefix import Prefix

# A text of up to this many that does not fit is refused with its exact count of tokens.
_COUNTED_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Prompt:
    """The first `kept` tokens of the prefix, and then `token_ids`."""

    token_ids: list[int]
    prefix: Prefix | None = None
    kept: int = 0
    truncated: int = 0

    def __len__(self) -> int:
        return self.kept + len(self.token_ids)

    def all_token_ids(self) -> list[int]:
        return (self.prefix.token_ids[: self.kept] if self.prefix else []) + self.token_ids

    def native(self) -> _native.Prompt:
        if self.prefix is None:
            return _native.Prompt(self.token_ids)
        return _native.Prompt(self.token_ids, self.prefix._native, self.kept)


def refuse_if_vast(tokenizer: Tokenizer, pieces: list[Piece], context_length: int) -> None:
    """Tokenising takes far more memory than its text, so only the start of a vast one is tried."""
    for text in pieces:
        if not isinstance(text, str) or len(text) <= _COUNTED_CHARACTERS:
            continue
        length = 16 * context_length
        while length < len(text):
            # The cut changes only the tokens near it.
            if len(tokenizer.encoding(text[:length])) > 2 * context_length:
                raise ContextOverflow(
                    f"the text has {len(text):,} characters, and the first {length:,} alone have "
                    f"more tokens than the {context_length} that the model's context holds; "
                    "shorten it"
                )
            length *= 2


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
        bos: bool | None = None,
    ) -> None:
        self._tokenizer = tokenizer
        self.prefix = prefix
        self.bos = None if bos is None else as_flag("bos", bos)
        self.pieces = joined(pieces)
        self.at_start = prefix is None or not prefix._origin.pieces
        if not self.at_start and tokenizer.adds_bos and self._spells_bos():
            del self.pieces[0]  # A chat template wrote it, unaware of the prefix.

    @classmethod
    def of(
        cls,
        tokenizer: Tokenizer,
        text: str | list[int],
        prefix: Prefix | None = None,
        bos: bool | None = None,
        special_tokens: bool = False,
    ) -> "PromptText":
        if as_flag("special_tokens", special_tokens) and isinstance(text, str):
            return cls(tokenizer, tokenizer.split(text), prefix, bos)
        return cls(tokenizer, [text], prefix, bos)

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
        first = int(ids[:1] == [self._tokenizer.bos_id])
        if excess and first + excess >= len(ids):
            raise ContextOverflow(
                f"truncating cannot help: {prompt.kept + first} tokens of prefix and BOS and "
                f"{new_tokens} new ones leave none of the model's {context_length} positions for "
                "the prompt; lower max_new_tokens, or use a shorter prefix"
            )
        return replace(prompt, token_ids=ids[:first] + ids[first + excess :], truncated=excess)

    def _spells_bos(self) -> bool:
        first = self._tokenizer.special_id(self.pieces[0]) if self.pieces else None
        return first is not None and first == self._tokenizer.bos_id

    def _added_bos(self) -> list[int]:
        tokenizer, first = self._tokenizer, self.pieces[0] if self.pieces else ""
        by_default = self.at_start and tokenizer.adds_bos and not isinstance(first, list)
        if not (by_default if self.bos is None else self.bos):
            return []
        if tokenizer.bos_id is None:
            raise InputError("bos is True, but this model has no start token; leave bos out")
        started_with = self.prefix._first_token if self.prefix else None
        if started_with not in (None, tokenizer.bos_id):
            raise InputError("bos is True, but BOS goes before the prefix; make that with bos=True")
        given = self._spells_bos() or (isinstance(first, list) and first[0] == tokenizer.bos_id)
        return [] if given or started_with is not None else [tokenizer.bos_id]
