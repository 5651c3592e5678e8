"""A call's questions, each in its place after the document."""

from typing import Any

from kvfork._document.layout import Layout
from kvfork._generation.call import Call
from kvfork._input.arguments import is_list, refuse
from kvfork._input.rows import Rows, as_text
from kvfork._prefix.held import HeldPrefix
from kvfork._prefix.prompts import PromptText
from kvfork.errors import InputError
from kvfork.results import Generation


class Questions:
    def __init__(self, document: HeldPrefix, layout: Layout, rows: Rows, history: object) -> None:
        self.engine = document.engine
        self.layout = layout
        self.rows = rows
        self._document = document
        self._earlier = _as_turns(history)

    def text(self, row: int) -> PromptText:
        text = self.rows.text("the question", row)
        if not (text.strip() if isinstance(text, str) else text):
            raise InputError("the question is empty; ask something")
        return PromptText(self.engine, self.layout.tail([*self._earlier, text]), self._document)

    def ask(self, settings: dict[str, Any], stream: bool) -> Any:
        stops, is_chat = self.layout.stops, self.layout.is_chat
        call = Call(self.engine, self.rows, settings, stream=stream, stops=stops, new_turn=is_chat)
        return call.run(lambda row, _: self.text(row).encode_to_run())


def _as_turns(history: Any) -> list[str | list[int]]:
    pairs = list(history) if is_list(history) else [] if history is None else [history]
    turns: list[str | list[int]] = []
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            refuse("history", history, "a list of (question, answer) pairs")
        question, answer = pair
        answer = answer.text if isinstance(answer, Generation) else answer
        turns += [
            as_text("a question in history", question),
            as_text("an answer in history", answer),
        ]
    return turns
