"""JSON schemas and regexes as token masks. llguidance does the matching, and is optional."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import TYPE_CHECKING

from kvfork import _native
from kvfork._generation.grammar import Grammar
from kvfork._generation.schema import enforceable
from kvfork._runtime.vocabulary import Vocabulary
from kvfork.errors import InputError

if TYPE_CHECKING:
    from llguidance import LLMatcher

# Room to indent, but not to write whitespace for ever.
_JSON_WHITESPACE = r" |\n[ \t]{0,20}"
_MOST_QUOTED = 500  # Characters of llguidance's messages, which may repeat a whole grammar.

# llguidance follows references by recursion, and a long chain of them would overflow a usual stack.
_STACK_BYTES_PER_LEVEL = 16_384  # A whole number of pages on any system.
_SPARE_STACK_BYTES = 1 << 20
_stack_locks: dict[int, threading.Lock] = {}  # The size is a setting of the whole process.


class Guide:
    """Follows one sample through its grammar. Copies are independent, and cheap until they move."""

    def __init__(self, vocabulary: Vocabulary, grammar: Grammar, *, ignore_eos: bool) -> None:
        self._vocabulary = vocabulary
        self._grammar = grammar
        self._end_tokens = 0 if ignore_eos else vocabulary.end_tokens
        self._matcher = _matcher(vocabulary, grammar)
        self._matcher.consume_tokens(vocabulary.spell(grammar.written))
        self._has_own_matcher = False
        self.first_mask = self._next_mask()
        if self.first_mask is None:
            raise _unusable(grammar, "it matches only the empty text")

    def after(self, token: int) -> _native.TokenMask | None:
        """What may follow `token`. None once the text is complete, and can be no longer."""
        if self._vocabulary.end_tokens >> token & 1:
            return None
        if not self._has_own_matcher:
            self._matcher, self._has_own_matcher = self._matcher.deep_copy(), True
        self._matcher.consume_token(token)
        return self._next_mask()

    def may_start(self, text: str) -> bool:
        tokens = self._vocabulary.spell(text)
        return self._matcher.validate_tokens(tokens) == len(tokens)

    def admits(self, text: str) -> bool:
        """Whether it is a whole text of the grammar."""
        if not self.may_start(text):
            return False
        matcher = self._matcher.deep_copy()
        return matcher.consume_tokens(self._vocabulary.spell(text)) and matcher.is_accepting()

    def _next_mask(self) -> _native.TokenMask | None:
        matcher = self._matcher
        tokens = self._vocabulary.text_allowed_by(matcher)
        # A matcher never raises. One that has failed looks just like one that has finished.
        if matcher.is_error() and not matcher.get_error().startswith("NoExtensionBias"):
            raise _unusable(self._grammar, matcher.get_error())
        if not matcher.is_error() and matcher.is_accepting():
            return self._vocabulary.mask(tokens | self._end_tokens) if tokens else None
        if not tokens:
            raise _unusable(self._grammar, "no token of this model can continue the text")
        return self._vocabulary.mask(tokens)


def compile_grammar(library: ModuleType, grammar: Grammar) -> str:
    if grammar.is_compiled:
        return grammar.source
    if grammar.setting == "regex":
        return str(library.LLMatcher.grammar_from_regex(grammar.source))
    schema, options = enforceable(grammar.source), {"whitespace_pattern": _JSON_WHITESPACE}
    try:
        return str(library.LLMatcher.grammar_from_json_schema(schema, options))
    except ValueError as error:
        raise _unusable(grammar, str(error)) from None


def _matcher(vocabulary: Vocabulary, grammar: Grammar) -> LLMatcher:
    library = import_llguidance(grammar.setting)
    compiled = compile_grammar(library, grammar)
    limits = library.LLParserLimits(verbose_errors=False)
    built = vocabulary.for_llguidance(library)
    return _with_stack(
        grammar.reference_levels * _STACK_BYTES_PER_LEVEL,
        lambda: library.LLMatcher(built, compiled, log_level=0, limits=limits),
    )


def _with_stack(nbytes: int, make: Callable[[], LLMatcher]) -> LLMatcher:
    if nbytes <= _SPARE_STACK_BYTES:
        return make()
    with ThreadPoolExecutor(1) as pool:
        with _stack_locks.setdefault(os.getpid(), threading.Lock()):
            usual = threading.stack_size(nbytes + 8 * _SPARE_STACK_BYTES)
            try:
                made = pool.submit(make)
            finally:
                threading.stack_size(usual)
        return made.result()


def _unusable(grammar: Grammar, cause: str) -> InputError:
    # Less the quotation of llguidance's own grammar, which the caller never wrote.
    cause = cause.partition("\n<backtrace>")[0]
    cause = cause.partition("\n   1 | ")[0].removesuffix("<non-verbose/>").strip()
    cause = cause.rpartition("\nerror: ")[2].rpartition("(in regex): ")[2]
    return InputError(
        f"{grammar.setting} is unusable: {cause[:_MOST_QUOTED]}; correct or simplify it"
    )


def import_llguidance(setting: str) -> ModuleType:
    try:
        import llguidance
    except ImportError:
        raise InputError(
            f'{setting} needs the llguidance package: pip install "kvfork[constrained]"'
        ) from None
    return llguidance
