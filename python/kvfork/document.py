"""A text that has been read once, to be asked any number of independent questions."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, overload

from kvfork._document.choose import choose
from kvfork._document.layout import Layout
from kvfork._document.questions import Questions
from kvfork._generation.call import Stream
from kvfork._generation.settings import GenerationSettings, PerRow
from kvfork._input.keywords import methods_check_keywords
from kvfork._input.rows import OnError, Rows, Text, Texts
from kvfork._prefix.held import HeldPrefix
from kvfork._report.progress import Progress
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


@methods_check_keywords(GenerationSettings.__annotations__)
class Document(AbstractContextManager["Document"]):
    """Made by `Model.read` or `Model.load_document`. Asking never copies or changes it."""

    def __init__(self, held: HeldPrefix) -> None:
        assert held.origin.document is not None
        self._held = held
        self._prefix = Prefix(held)
        self._layout = Layout(held.engine, held.origin.document)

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
        rows = Rows.of_texts("questions", questions).with_options(attention_mask)
        return Questions(self._held, self._layout, rows, history).ask({**settings, "n": n}, stream)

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
        rows = Rows.of_texts("questions", questions).with_options(attention_mask, errors)
        asked = Questions(self._held, self._layout.without_thought(), rows, history)
        return choose(asked, options, progress)

    def tokenize(self, question: Text, *, history: History = None) -> list[int]:
        """Every token that the model sees before it answers this question."""
        asked = Questions(self._held, self._layout, Rows([question], single=True), history)
        return asked.text(0).tokens.all_token_ids()

    def save(self, path: str | os.PathLike[str], *, progress: Progress = None) -> None:
        """Writes it for `Model.load_document`, with its text and instructions."""
        self._prefix.save(path, progress=progress)

    def release(self) -> None:
        """Lets the cache evict it. Questions in flight run to their end."""
        self._prefix.release()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<kvfork.Document of {len(self._held)} tokens: {self._held.origin.preview()!r}>"
