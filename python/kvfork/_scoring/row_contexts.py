"""What comes before each text of a call: its prefix, context, separator and start token."""

from dataclasses import dataclass, field, replace

from kvfork._input.arguments import as_string
from kvfork._input.rows import Rows, as_text
from kvfork._prefix.context import Context
from kvfork._prefix.held import HeldPrefix, as_prefix
from kvfork._prefix.prompts import Bos, as_bos
from kvfork._report.warnings import warn_caller
from kvfork._runtime.engine import Engine
from kvfork._text.pieces import Piece
from kvfork._text.words import letters_meet, separator_between

_NEAR_TOKENS = 8


@dataclass
class RowContexts:
    """Rows that have the same `Context` share its tokenising."""

    engine: Engine
    rows: Rows
    context: object
    separator: object
    prefix: object
    bos: Bos
    special_tokens: bool = False
    parts_words: bool = False
    """With no separator given, whether a space goes where a writer would put one."""
    _made: dict[object, Context] = field(default_factory=dict)
    _has_warned: bool = False

    def __post_init__(self) -> None:
        self.bos = as_bos(self.engine.tokenizer, self.bos)
        given = Rows.of_texts("context", "" if self.context is None else self.context)
        if self.rows.single and not given.single and given:  # One text, after each context.
            masks = self.rows.masks and self.rows.masks * len(given)
            items = self.rows.items * len(given)
            self.rows = replace(self.rows, items=items, single=False, masks=masks)
        self._prefixes = self.rows.spread("prefix", self.prefix)
        self._contexts = (
            (given.items or [""]) * len(self.rows)
            if given.single or not given
            else self.rows.each("context", given.items)
        )
        self._separators = self.rows.spread("context_separator", self.separator)

    def before(self, row: int, text: str | list[int], *, truncate: bool = False) -> Context:
        given, tokenizer = self._contexts[row], self.engine.tokenizer
        context = "" if given is None else as_text("the context", given)
        prefix = as_prefix(self._prefixes[row])
        separator = self._separator(row, context, prefix, text)
        # Words are scored after a start token by default, but a prefix has its own start.
        bos = None if self.parts_words and prefix and self.bos is True else self.bos
        if bos is None and text and isinstance(text, str) and tokenizer.bos_id is not None:
            is_blank = not context or (isinstance(context, str) and context.isspace())
            bos = True if is_blank and not prefix else None

        hashable = context if isinstance(context, str) else tuple(context)
        if (key := (hashable, separator, prefix, bos, truncate)) not in self._made:
            self._made[key] = Context(
                self.engine, context, prefix, bos, self.special_tokens, separator, truncate
            )
        return self._made[key]

    def _separator(
        self, row: int, context: str | list[int], prefix: HeldPrefix | None, text: str | list[int]
    ) -> str:
        if (given := self._separators[row]) is not None:
            separator = as_string("context_separator", given)
            return separator if context or prefix else ""
        if not isinstance(text, str):
            return ""
        end = context or (prefix.origin.pieces[-1] if prefix and prefix.origin.pieces else "")
        if self.parts_words:
            return separator_between(self._as_words(end), text)
        if isinstance(end, str) and not self._has_warned and letters_meet(end, text):
            self._has_warned = True
            warn_caller(
                "a context ends with a letter and its text starts with one, so two words may be "
                'scored as one; pass context_separator=" " to part them, or "" if that is meant'
            )
        return ""

    def _as_words(self, context: Piece) -> str:
        if not isinstance(context, list):
            return context if isinstance(context, str) else ""
        near = [token for token in context[-_NEAR_TOKENS:] if token >= 0]
        return self.engine.tokenizer.decode(near, at_start=False, skip_special=True)
