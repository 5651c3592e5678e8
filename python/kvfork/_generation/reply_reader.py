"""Parts a reply into its thought, its answer and its calls, as its tokens come.

A marker that the tokenizer has counts only as that token, never as text that spells it.
"""

import re
from collections.abc import Mapping
from typing import Any

from kvfork._generation.parameters import Parameters
from kvfork._generation.reply_shape import Part, ReplyShape
from kvfork._text.notations import GEMMA_QUOTE
from kvfork._text.pieces import Special
from kvfork._text.reply_formats import CALL_ID, ID_PATTERN
from kvfork._text.tokenizer import Tokenizer
from kvfork._text.tools import call_id
from kvfork.results import ToolCall

# Comes before a marker's spelling. It is a lone surrogate, which no decoded text holds.
_TOKEN = "\ud802"


def marked(tokenizer: Tokenizer, text: str) -> str:
    """A format's text, as the reader sees it when the model writes it."""
    pieces = tokenizer.markers.split(text)
    return "".join(_TOKEN + p.spelling if isinstance(p, Special) else str(p) for p in pieces)


def marked_token(tokenizer: Tokenizer, token: int, text: str) -> str:
    """`text` is what the token adds, after any bytes that never made a character."""
    spelling = tokenizer.marker_spellings.get(token)
    return text if spelling is None else text.removesuffix(spelling) + _TOKEN + spelling


class ReplyReader:
    """What it gives depends on the tokens alone, never on how their text was cut."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        shape: ReplyShape,
        tools: Mapping[str, Parameters],
        id_source: object = None,
    ) -> None:
        self._tokenizer, self._shape, self._tools = tokenizer, shape, tools
        self._id_source = id_source
        self._exits = self._exits_by_part()
        self._part: Part = shape.first
        self._held = ""
        self._gap = ""  # What may yet come of the one after a thought.
        self._thoughts: list[str] = []
        self._told = 0  # How many of them.
        self._thought_is_new = True
        self.calls: list[ToolCall] = []
        self.is_sound = True
        """False if the reply ends inside a call."""

    @property
    def reasoning(self) -> str:
        return "".join(self._thoughts)

    @property
    def is_calling(self) -> bool:
        """Whether a call would be lost if the reply ended here."""
        return self._part == "calls" or self._shape.must_call

    def new_reasoning(self) -> str:
        told, self._told = self._told, len(self._thoughts)
        return "".join(self._thoughts[told:])

    def add(self, text: str, token: int | None = None) -> str:
        """Gives what is now certain of the answer."""
        self._held += text if token is None else marked_token(self._tokenizer, token, text)
        answer = ""
        while self._part != "calls":
            part = self._part
            if part == "start":
                self._leave_start()
            else:
                answer += self._read_text()
            if self._part == part:
                break
        return answer

    def finish(self) -> str:
        """The rest of the answer."""
        held, self._held = self._held, ""
        if self._part == "calls":
            self._read_calls(held)
            return ""
        held = held.partition(_TOKEN)[0]  # From there on it is a marker that was cut short.
        if self._part == "thought":
            return self._pass_on(held.rstrip())
        return "" if self._shape.must_call else held

    def _exits_by_part(self) -> dict[Part, dict[str, Part]]:
        shape, thought = self._shape, self._shape.thought
        calls: dict[str, Part] = dict.fromkeys(shape.call_openings * shape.may_call, "calls")
        exits: dict[Part, dict[str, Part]] = {"start": dict(calls), "answer": {}}
        if shape.calls_follow_text:
            exits["answer"] |= calls
        if thought:
            exits["start"] |= dict.fromkeys(thought.answer_openings, "answer")
            if shape.first == "start" or not shape.answer:  # A regex could match the opening.
                exits["start"][thought.opening] = "thought"
            exits["thought"] = {thought.closing: "start"}
            if thought.answer_openings and not shape.answer:
                exits["answer"][thought.closing] = "start"
        return {
            part: {marked(self._tokenizer, marker): after for marker, after in ways.items()}
            for part, ways in exits.items()
        }

    def _leave_start(self) -> None:
        while self._gap and self._held:
            is_gap = self._held[0] == self._gap[0]
            self._held, self._gap = self._held[is_gap:], self._gap[1:] * is_gap
        exits = self._exits["start"]
        if found := next(filter(self._held.startswith, exits), None):
            self._held, self._part = self._held[len(found) :], exits[found]
            self._thought_is_new = True
        elif self._held and not any(marker.startswith(self._held) for marker in exits):
            self._part = "answer"

    def _read_text(self) -> str:
        held, exits = self._held, self._exits[self._part]
        if found := [(held.find(marker), marker) for marker in exits if marker in held]:
            end, marker = min(found)
            answer = self._pass_on(held[:end].rstrip())
            self._held, self._part = held[end + len(marker) :], exits[marker]
            self._gap = self._shape.thought.gap if self._shape.thought else ""
            return answer
        if not exits:
            self._held = ""
            return self._pass_on(held)
        # Templates put whitespace of their own before a marker, so that waits too.
        near = range(max(len(held) - max(map(len, exits)), 0), len(held) + 1)
        end = next(i for i in near if any(marker.startswith(held[i:]) for marker in exits))
        certain = held[:end].rstrip()
        self._held = held[len(certain) :]
        return self._pass_on(certain)

    def _pass_on(self, text: str) -> str:
        text = text.replace(_TOKEN, "")
        if self._part != "thought":
            return text
        if self._thought_is_new and (text := text.lstrip()):
            text, self._thought_is_new = "\n\n" * bool(self._thoughts) + text, False
        if text:
            self._thoughts.append(text)
        return ""

    def _read_calls(self, text: str) -> None:
        form = self._shape.calls
        assert form
        names = "|".join(map(re.escape, self._tools))
        named = f"{self._any(form.before_name)}({names}){self._any(*form.after_name)}"
        head, tail = re.compile(self._any(*form.lead) + named), self._any(*form.after_arguments)
        at, quote = 0, marked(self._tokenizer, GEMMA_QUOTE)
        while found := head.match(text, at):
            try:
                arguments, end = self._tools[found[1]].read(text, found.end(), quote)
            except (ValueError, RecursionError):
                break
            if not (closed := re.compile(tail).match(text, end)):
                break
            self._add_call(found[1], arguments)
            at, head = closed.end(), re.compile(self._any(form.separator or "") + named)
        last = self._any(form.closing) + self._any(form.ending, "")
        self.is_sound = bool(self.calls and re.fullmatch(last, text[at:]))

    def _add_call(self, name: str, arguments: dict[str, Any]) -> None:
        source = self._id_source, len(self.calls), name, arguments
        self.calls.append(ToolCall(call_id(source), name, arguments))

    def _any(self, *choices: str) -> str:
        patterns = (re.escape(marked(self._tokenizer, choice)) for choice in choices)
        return f"(?:{'|'.join(patterns)})".replace(CALL_ID, ID_PATTERN)
