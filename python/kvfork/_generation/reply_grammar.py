"""The grammar of a whole reply: a free thought, and then an answer, or valid calls."""

from collections.abc import Mapping
from types import ModuleType

from kvfork._generation.guide import compile_grammar
from kvfork._generation.lark import ANY_TEXT, Lark, either, escaped, literal
from kvfork._generation.parameters import ArgumentGrammar, Parameters
from kvfork._generation.reply_shape import ReplyShape


class ReplyGrammar:
    def __init__(
        self, shape: ReplyShape, lark: Lark, library: ModuleType, special_ids: frozenset[int]
    ) -> None:
        """No regex matches the tokens of `special_ids`, so free text must name them."""
        self._shape, self._lark, self._library = shape, lark, library
        self._special_ids = special_ids

    def compiled(self, tools: Mapping[str, Parameters], *, parallel: bool) -> str:
        shape, lark, thought = self._shape, self._lark, self._shape.thought
        calls = self._calls(tools, parallel) if shape.may_call else ""
        called = f"{lark.marked(*shape.call_openings)} {calls}"
        if shape.must_call:
            body = called
        elif shape.first == "answer":
            body = self._answer(calls, called)
        else:
            opened = lark.marked(*thought.answer_openings) if thought else ""
            body = either([f"{opened} {self._answer(calls, called)}", *[called] * bool(calls)])
        body = lark.rule(body)
        if thought is None or shape.first == "answer":
            return lark.compiled(body)

        rest = f"{self._free([thought.closing], [], thought.closing)} {self._gap()} {body}"
        if shape.first == "thought":
            return lark.compiled(rest)
        return lark.compiled(either([f"{lark.marked(thought.opening)} {rest}", body]))

    def _gap(self) -> str:
        shape = self._shape
        gap = shape.thought.gap if shape.thought else ""
        if shape.answer and shape.answer.setting == "regex":
            return literal(gap)  # Or a newline that the regex asks for could be taken for it.
        is_in_free_text = not (shape.answer or shape.must_call)
        return "" if is_in_free_text or not gap else rf"/\n{{1,{len(gap)}}}/?"

    def _answer(self, calls: str, called: str) -> str:
        """With any calls that follow it. `calls` is `called` less its opening."""
        shape, thought = self._shape, self._shape.thought
        if shape.answer:
            return self._lark.include(compile_grammar(self._library, shape.answer))
        anywhere = list(shape.call_openings) if shape.calls_follow_text else []
        at_start = [each for each in shape.call_openings if each not in anywhere]
        if thought:
            at_start += [thought.opening]
            anywhere += [thought.closing] * bool(thought.answer_openings)
        after = calls if shape.calls_follow_text else called
        ended = [f"{self._free(anywhere, at_start, end)} {after}" for end in anywhere if calls]
        return either([self._free(anywhere, at_start), *ended])

    def _calls(self, tools: Mapping[str, Parameters], parallel: bool) -> str:
        lark, form = self._lark, self._shape.calls
        assert form
        after_name = lark.rule(lark.marked(*form.after_name))
        named = either(
            f"{literal(name)} {after_name} {ArgumentGrammar(each, lark, self._library).written()}"
            for name, each in tools.items()
        )
        call = lark.rule(
            f"{lark.marked(form.before_name)} {named} {lark.marked(*form.after_arguments)}"
        )
        more = f"({lark.marked(form.separator)} {call})*" if parallel and form.separator else ""
        ending = lark.marked(form.ending, "") if more else ""
        return lark.rule(
            f"{lark.marked(*form.lead)} {call} {more} {lark.marked(form.closing)} {ending}"
        )

    def _free(self, anywhere: list[str], at_start: list[str], end: str = "") -> str:
        """Any text and special tokens, but for those markers. `end` is one of them, to end with."""
        lark = self._lark
        ids = self._special_ids - set(map(lark.first_token, [*anywhere, *at_start]))
        firsts, lasts = (sorted(i for i in ids if i + step not in ids) for step in (-1, 1))
        ranges = ",".join(f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True))
        start = self._without(r"\s*", at_start)
        text = lark.lexeme(f"/(?s:.+)/{start}{self._without(ANY_TEXT, anywhere)}") + "?"
        # Never two texts in a row, which could spell a marker between them.
        before = f"({text} <[{ranges}]>)*" if ids else ""
        return lark.rule(f"{before} {lark.through(end, text, start) if end else text}")

    def _without(self, before: str, markers: list[str]) -> str:
        """Keeps a lexeme from spelling those of `markers` that are plain text."""
        plain = "|".join(escaped(each) for each in markers if self._lark.first_token(each) is None)
        return f" & ~/{before}(?:{plain}){ANY_TEXT}/" if plain else ""
