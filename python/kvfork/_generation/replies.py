"""The assistant's turns of one call: where each starts, what binds it, and what reads it."""

from collections.abc import Callable, Mapping
from typing import Any

from kvfork._generation.grammar import Grammar
from kvfork._generation.guide import Guide, import_llguidance
from kvfork._generation.lark import Lark
from kvfork._generation.parameters import Parameters
from kvfork._generation.reply_grammar import ReplyGrammar
from kvfork._generation.reply_reader import ReplyReader, marked, marked_token
from kvfork._generation.reply_shape import Part, ReplyShape
from kvfork._prefix.prompts import Prompt
from kvfork._runtime.engine import Engine
from kvfork._text.tools import Tools, call_id
from kvfork.errors import InputError

_LAST_TOKENS = 48  # Enough for any marker, a character at a time, and the whitespace after it.
_LOOSENING = 'If the tool has "strict" false, rules that no grammar holds are left to the model'


class Replies:
    def __init__(
        self,
        engine: Engine,
        arguments: Mapping[str, Any] | None = None,
        tools: Tools | None = None,
        begun: Callable[[int], str | None] = lambda _: None,
    ) -> None:
        """`begun` gives what a row's prompt has of the reply, if it has the start of one."""
        self._engine, self._tools, self._begun = engine, tools, begun
        self._thought = engine.chat_template.thought_format
        self._calls = engine.chat_template.call_format(arguments or {}) if tools else None
        self._parameters = {
            name: Parameters(name, schema, self._calls.notation, is_strict=name in tools.strict)
            for name, schema in (tools.allowed if tools else {}).items()
            if tools and self._calls
        }
        checked = [each.checked for each in self._parameters.values()]
        # The limits on a schema are on all of them together.
        self._all = Grammar(
            "tools", "".join(c.source for c in checked), sum(c.reference_levels for c in checked)
        )
        self._grammars: dict[ReplyShape, Grammar] = {}
        if tools and tools.is_forced and (arguments or {}).get("continue_final_message"):
            raise InputError(
                "tool_choice forces a call, and continue_final_message goes on with a text; drop "
                "one of them"
            )

    def shape(self, row: int, prompt: Prompt, answer: Grammar | None) -> ReplyShape | None:
        """None if the reply can only be an answer."""
        tools, thought = self._tools, self._thought
        if not (tools or thought):
            return None
        may_call, must_call = bool(self._parameters), bool(tools and tools.is_forced)
        is_regex = bool(answer and answer.setting == "regex")
        if is_regex and may_call:
            raise InputError("regex is given with tools, and could match a call; leave one out")
        first = self._first_part(row, prompt)
        if first is None or (first == "start" and answer and not self._may_think(is_regex)):
            first, thought = "start", None
        if not tools and (thought is None or (first == "answer" and answer)):
            return None
        answer = None if must_call else answer
        return ReplyShape(first, thought, answer, self._calls, may_call, must_call)

    def guide(self, shape: ReplyShape, make: Callable[[Grammar], Guide | None]) -> Guide | None:
        if not (shape.answer or shape.calls):
            return None
        if shape not in self._grammars:
            self._grammars[shape] = self._grammar(shape, self._parameters, "tools")
        try:
            return make(self._grammars[shape])
        except InputError:
            for name, parameters in self._parameters.items():  # To name the one at fault.
                try:
                    make(self._grammar(shape, {name: parameters}, parameters.name))
                except InputError as error:
                    if not (self._tools and name in self._tools.strict):
                        raise
                    raise InputError(f"{error}. {_LOOSENING}") from None
            raise

    def reader(self, shape: ReplyShape, prompt: Prompt, sample: int) -> ReplyReader:
        # Each turn of a conversation has a longer prompt, and so other ids.
        source = call_id([prompt.all_token_ids(), sample]) if shape.may_call else None
        return ReplyReader(self._engine.tokenizer, shape, self._parameters, source)

    def _first_part(self, row: int, prompt: Prompt) -> Part | None:
        """None after a thought that the template has closed."""
        thought, tokenizer = self._thought, self._engine.tokenizer
        if (begun := self._begun(row)) is not None:
            is_open = thought and begun.rfind(thought.opening) > begun.rfind(thought.closing)
            return "thought" if is_open else "answer"
        if thought is None:
            return "start"
        last = "".join(
            marked_token(tokenizer, token, tokenizer.decode([token], at_start=False))
            for token in prompt.token_ids[-_LAST_TOKENS:]
            if 0 <= token < self._engine.info.vocab_size  # The engine refuses any other.
        ).rstrip()

        def ends_with(*markers: str) -> bool:
            return last.endswith(tuple(marked(tokenizer, marker) for marker in markers))

        if ends_with(thought.opening):
            return "thought"
        if thought.answer_openings:
            return "answer" if ends_with(*thought.answer_openings) else "start"
        return None if ends_with(thought.closing) else "start"

    def _may_think(self, before_regex: bool) -> bool:
        """Before a bound answer. A regex could match an opening that is plain text."""
        thought, tokenizer = self._thought, self._engine.tokenizer
        if thought is None or thought.sign not in tokenizer.files.template_text:
            return False
        return not (before_regex and marked(tokenizer, thought.opening) == thought.opening)

    def _grammar(self, shape: ReplyShape, tools: Mapping[str, Parameters], name: str) -> Grammar:
        name = name if shape.calls or not shape.answer else shape.answer.setting
        library, vocabulary = import_llguidance(name), self._engine.vocabulary
        writer = ReplyGrammar(
            shape, Lark(self._engine.tokenizer), library, vocabulary.special_ids(library)
        )
        source = writer.compiled(tools, parallel=bool(self._tools and self._tools.is_parallel))
        levels = max(part.reference_levels for part in (self._all, shape.answer) if part)
        return Grammar(name, source, levels, is_compiled=True)
