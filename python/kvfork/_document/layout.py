"""How a document and its questions are laid out for the model.

Saved documents are checked against this wording, so it cannot change.
"""

from collections.abc import Sequence
from copy import copy
from itertools import cycle
from typing import TypeAlias

from kvfork import _native
from kvfork._prefix.context import without_last_whitespace
from kvfork._prefix.origin import DocumentSource
from kvfork._runtime.engine import Engine
from kvfork._text.chat import Message, with_thinking
from kvfork._text.pieces import Piece, joined
from kvfork.errors import InputError, ModelError

Turns: TypeAlias = Sequence[str | list[int]]
"""A question, then its answer, and so on. The last is the question to answer now."""

# Stands for what does not go through the template: the document, which is long, and token ids.
# It is a lone surrogate, which no caller's string may hold.
_SLOT = "\ud800"
# The second slot is where the part that all questions share ends.
_OPENING = f"Document:\n{_SLOT}\n\nQuestion:{_SLOT} "
_PLAIN_STOPS = ("\n\nQuestion:", "\nQuestion:")


def stops_of(engine: Engine) -> tuple[str, ...]:
    """Where an answer ends, besides at an end token."""
    return _PLAIN_STOPS if engine.tokenizer.available and not engine.chat_template.available else ()


class Layout:
    """A chat if the model has a template, else a question-and-answer form, else bare ids."""

    def __init__(self, engine: Engine, source: DocumentSource) -> None:
        self._tokenizer = tokenizer = engine.tokenizer
        self._template = engine.chat_template
        self._source = source
        self._arguments = with_thinking(source.template_args, source.thinking)
        self.is_chat = self._template.available
        self._instructions = tokenizer.markers.escape(source.instructions or "")
        self._in_system_turn = self.is_chat and bool(self._instructions)
        if self._in_system_turn and not self._has_steady_system_turn():
            self._in_system_turn = False

    def without_thought(self) -> "Layout":
        """The same document, with each tail ending where the answer itself starts."""
        layout = copy(self)
        layout._arguments = self._arguments | {"enable_thinking": False}
        return layout

    def head(self) -> list[Piece]:
        """What every question comes after."""
        if not self._tokenizer.available:
            return joined([self._source.instructions or "", self._source.text])
        before, after, _ = self._render(["?"])
        split = self._tokenizer.markers.split
        return joined([*split(before), self._source.text, *split(after)])

    def tail(self, turns: Turns) -> list[Piece]:
        """What follows the head, up to where the answer starts."""
        if not self._tokenizer.available:
            return list(turns)
        texts = self._render(turns)[2:]
        given_ids = [turn for turn in turns if not isinstance(turn, str)]
        pieces = self._tokenizer.markers.split(texts[0])
        for ids, text in zip(given_ids, texts[1:], strict=True):
            pieces += [ids, *self._tokenizer.markers.split(text)]
        return pieces

    def gap_before_answers(self) -> str:
        """The whitespace that is written between the end of a question and its answer."""
        if not self._tokenizer.available:
            return ""
        answer = [_native.NO_TOKEN]
        answered = self.tail(["?", answer, "?"])
        as_history, before = without_last_whitespace(joined(answered[: answered.index(answer)]))
        as_asked, after_question = without_last_whitespace(joined(self.tail(["?"])))
        # Some templates put an empty thought before a new answer alone, which follows it directly.
        return before[len(after_question) :] if as_asked == as_history else ""

    def _render(self, turns: Turns) -> list[str]:
        """The texts between the slots."""
        hidden = cycle([self._tokenizer.markers, self._tokenizer.turn_markers])
        texts = [
            markers.escape(turn) if isinstance(turn, str) else _SLOT
            for turn, markers in zip(turns, hidden, strict=False)
        ]
        preamble = "" if self._in_system_turn else self._instructions
        opening = f"{preamble}\n\n{_OPENING}" if preamble else _OPENING
        rendered = (self._as_chat if self.is_chat else self._as_form)(opening, texts)
        if rendered.count(_SLOT) != 2 + texts.count(_SLOT):
            raise ModelError(
                "This model's chat template does not print each message once, so a document cannot "
                "be laid out in it. Use model.prefix and model.generate."
            )
        return rendered.split(_SLOT)

    def _as_chat(self, opening: str, texts: list[str]) -> str:
        messages: list[Message] = [
            {"role": "assistant" if i % 2 else "user", "content": text}
            for i, text in enumerate([opening + texts[0], *texts[1:]])
        ]
        if self._in_system_turn:
            messages.insert(0, {"role": "system", "content": self._instructions})
        return self._template.render_escaped(messages, self._arguments)

    @staticmethod
    def _as_form(opening: str, texts: list[str]) -> str:
        earlier = zip(texts[:-1:2], texts[1::2], strict=True)
        pairs = "".join(f"{q}\nAnswer: {a.strip()}\n\nQuestion: " for q, a in earlier)
        return f"{opening}{pairs}{texts[-1]}\nAnswer:"

    def _has_steady_system_turn(self) -> bool:
        """Some templates refuse or drop a system message, or move it to the last question."""
        try:
            first, later = (self._render(turns)[0] for turns in (["?"], ["?", "!", "?"]))
        except InputError:
            return False
        return first == later and self._instructions.strip() in first
