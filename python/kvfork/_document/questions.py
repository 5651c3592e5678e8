"""A call's questions, each in its place after its document."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from kvfork import _native
from kvfork._document.excerpt import Excerpt
from kvfork._input.arguments import check_ids, is_list, refuse
from kvfork._input.rows import Rows, as_text
from kvfork._prefix.context import EncodedContext
from kvfork._prefix.origin import DocumentSource
from kvfork._prefix.prompts import Prompt, PromptText
from kvfork._runtime.engine import Engine
from kvfork._scoring.requests import requests_for
from kvfork.errors import Error, InputError
from kvfork.results import Generation

Turn: TypeAlias = str | list[int]


class Questions:
    def __init__(self, engine: Engine, rows: Rows, history: object = None) -> None:
        self.engine = engine
        self.rows = rows
        self.excerpts: Sequence[Excerpt | Error] = []
        """What each row is asked of. They must be set before any row's text is made."""
        self._earlier = _as_turns(history)

    def of(self, excerpt: Excerpt) -> "Questions":
        self.excerpts = [excerpt] * len(self.rows)
        return self

    @property
    def has_text(self) -> bool:
        """False if a document is token ids."""
        return all(isinstance(x, Error) or isinstance(x.document.text, str) for x in self.excerpts)

    def question(self, row: int) -> Turn:
        text = self.rows.text("the question", row)
        if not (text.strip() if isinstance(text, str) else text):
            raise InputError("the question is empty; ask something")
        return text

    def words(self, row: int) -> str:
        """What to search for. A follow-up leans on the question before it."""
        return " ".join(map(self.spelled, [self.question(row), *self._earlier[-2:-1]]))

    def excerpt(self, row: int) -> Excerpt:
        if isinstance(excerpt := self.excerpts[row], Error):
            raise excerpt
        return excerpt

    def text(self, row: int, start: str | None = None) -> PromptText:
        """With `start`, the answer begins so, and has no thought before it."""
        excerpt, turns = self.excerpt(row), [*self._earlier, self.question(row)]
        if start is None:
            return excerpt.followed_by(excerpt.layout.tail(turns))
        layout = excerpt.layout.without_thought()
        begun = [layout.gap_before_answers() + start] if start else []
        return excerpt.followed_by([*layout.tail(turns), *begun])

    def prompt(self, row: int, start: str | None = None) -> Prompt:
        return self.excerpt(row).prompt(self.text(row, start))

    def room(self, row: int, document: DocumentSource) -> int:
        """The tokens that its layout and the question leave, for the text and the answer."""
        bare = Excerpt.of_stand_in(self.engine, document)
        text = bare.followed_by(bare.layout.tail([*self._earlier, self.question(row)]))
        return self.engine.info.context_length - len(text.encode_to_run())

    def checked_prompt(self, row: int) -> Prompt:
        """For an answer with no thought. It raises what starting the row would."""
        prompt = self.prompt(row, start="")
        self.engine.native.check(_native.GenerationRequest(prompt.native()))
        return prompt

    def scoring(self, row: int, excerpt: Excerpt) -> list[_native.ScoreRequest]:
        """Asks how likely the question itself is, after that excerpt."""
        self.engine.refuse_oversized(words := self.words(row))
        placed = EncodedContext(excerpt.followed_by([])).place([f" {words}"])
        return requests_for(self.engine, placed)

    def spelled(self, turn: Turn) -> str:
        if isinstance(turn, str):
            return turn
        check_ids("a token id", turn, self.engine.info.vocab_size)
        return self.engine.tokenizer.decode(turn, at_start=True)


def _as_turns(history: Any) -> list[Turn]:
    pairs = list(history) if is_list(history) else [] if history is None else [history]
    turns: list[Turn] = []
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
