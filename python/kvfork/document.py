"""A text that has been read once, to be asked any number of independent questions."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, overload

from kvfork._document.choose import choose
from kvfork._document.layout import Layout
from kvfork._generation.call import Call, Stream
from kvfork._generation.settings import GenerationSettings, PerRow
from kvfork._input.arguments import is_list, refuse
from kvfork._input.keywords import methods_check_keywords
from kvfork._input.rows import OnError, Rows, Text, Texts, as_text, unpadded
from kvfork._prefix.origin import DocumentSource
from kvfork._prefix.prompts import PromptText
from kvfork._report.progress import Progress
from kvfork.errors import InputError
from kvfork.prefix import Prefix
from kvfork.results import Choice, Generation

if TYPE_CHECKING:
    from typing_extensions import Unpack

History: TypeAlias = Sequence[tuple[Text, Text | Generation]] | None
Options: TypeAlias = Sequence[Text] | Sequence[Sequence[Text]]


class _AskOptions(GenerationSettings, total=False):
    history: History
    attention_mask: Texts | None


class _ChooseOptions(TypedDict, total=False):
    history: History
    attention_mask: Texts | None
    errors: OnError
    progress: Progress


@methods_check_keywords
class Document:
    """Made by `Model.read` or `Model.load_document`. Asking never copies or changes it."""

    def __init__(self, prefix: Prefix, source: DocumentSource) -> None:
        self._prefix = prefix
        self._engine = prefix._engine
        self._layout = Layout(self._engine.tokenizer, self._engine.chat_template, source)

    @property
    def prefix(self) -> Prefix:
        """The text as it is laid out for the model, up to where a question starts."""
        return self._prefix

    @overload
    def ask(
        self,
        questions: Texts,
        *,
        n: PerRow[int] = None,
        stream: Literal[True],
        **settings: Unpack[_AskOptions],
    ) -> Stream: ...
    @overload
    def ask(self, questions: str, **settings: Unpack[_AskOptions]) -> Generation: ...
    @overload
    def ask(self, questions: list[str], **settings: Unpack[_AskOptions]) -> list[Generation]: ...
    @overload
    def ask(
        self,
        questions: Texts,
        *,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[_AskOptions],
    ) -> Any: ...
    def ask(
        self,
        questions: Texts,
        *,
        history: History = None,
        attention_mask: Texts | None = None,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[GenerationSettings],
    ) -> Any:
        """Answers one question, or each of a list. No question sees another.

        `history` is earlier (question, answer) pairs, which every question sees.
        """
        layout, context_length = self._layout, self._engine.info.context_length
        rows, text_of = self._questions(layout, questions, history, attention_mask)
        call = Call(
            self._engine, rows, {**settings, "n": n}, stops=layout.stops, new_turn=layout.is_chat
        )
        return call.run(lambda row, _: text_of(row).encode_for(context_length), stream=stream)

    @overload
    def choose(
        self, questions: str, options: Options, **more: Unpack[_ChooseOptions]
    ) -> Choice: ...
    @overload
    def choose(self, questions: Texts, options: Options, **more: Unpack[_ChooseOptions]) -> Any: ...
    def choose(
        self,
        questions: Texts,
        options: Options,
        *,
        history: History = None,
        attention_mask: Texts | None = None,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Any:
        """Scores each option as the answer to one question, or to each of a list.

        `options` is one list for all the questions, or a list for each.
        """
        layout = self._layout.without_thought()
        rows, text_of = self._questions(layout, questions, history, attention_mask)
        return choose(self._engine, layout, rows, text_of, options, errors, progress)

    def tokenize(self, question: Text, *, history: History = None) -> list[int]:
        """Every token that the model sees before it answers this question."""
        return self._text(self._layout, question, _as_turns(history)).encode().all_token_ids()

    def save(self, path: str | os.PathLike[str], *, progress: Progress = None) -> None:
        """Writes it for `Model.load_document`, with its text and instructions."""
        self._prefix.save(path, progress=progress)

    def release(self) -> None:
        """Lets the cache evict it. Questions in flight run to their end."""
        self._prefix.release()

    def __enter__(self) -> Document:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return (
            f"<kvfork.Document of {len(self._prefix)} tokens: {self._prefix._origin.preview()!r}>"
        )

    def _questions(
        self, layout: Layout, questions: object, history: object, attention_mask: object
    ) -> tuple[Rows, Callable[[int], PromptText]]:
        rows, earlier = Rows.of_texts("questions", questions), _as_turns(history)
        masks = rows.masks(attention_mask)
        return rows, lambda row: self._text(layout, rows.items[row], earlier, masks[row])

    def _text(
        self, layout: Layout, question: object, earlier: list[str | list[int]], mask: Any = None
    ) -> PromptText:
        text = unpadded(as_text("the question", question), mask)
        if not (text.strip() if isinstance(text, str) else text):
            raise InputError("the question is empty; ask something")
        return PromptText(self._engine.tokenizer, layout.tail([*earlier, text]), self._prefix)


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
