"""A text that has been read once, to be asked any number of independent questions."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, overload

from kvfork._document.ask import Asking
from kvfork._document.choose import choose
from kvfork._document.excerpt import Excerpt
from kvfork._document.extract import Fields
from kvfork._document.questions import Questions
from kvfork._generation.grammar import Schema
from kvfork._generation.settings import GenerationSettings, PerRow
from kvfork._input.arguments import as_choice
from kvfork._input.keywords import methods_check_keywords
from kvfork._input.rows import OnError, Rows, Text, Texts
from kvfork._prefix.held import HeldPrefix
from kvfork._report.progress import Progress
from kvfork._runtime.aio import AsyncView, awaitable, awaitable_overloads
from kvfork._runtime.work import Stream, Work, blocking
from kvfork.prefix import Prefix
from kvfork.results import Choice, Extraction, Generation

if TYPE_CHECKING:
    from typing_extensions import Unpack

History: TypeAlias = Sequence[tuple[Text, Text | Generation]] | None
Options: TypeAlias = Sequence[Text] | Sequence[Sequence[Text]]


class AskOptions(GenerationSettings, total=False):
    history: History
    sources: int
    answer_start: PerRow[str]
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
        self._held = held
        self._prefix = Prefix(held)
        self._excerpt = Excerpt.of_held(held)

    @property
    def name(self) -> str | None:
        """That of its file, if it came from one."""
        return self._excerpt.document.name

    @property
    def text(self) -> str:
        """What a source's `start` and `end` count in. Token ids give what they spell."""
        text = self._excerpt.document.text
        decode = self._held.engine.tokenizer.decode
        return text if isinstance(text, str) else decode(text, at_start=True)

    @property
    def aio(self) -> AsyncDocument:
        return AsyncDocument(self)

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
        **settings: Unpack[AskOptions],
    ) -> Stream: ...
    @overload
    def ask(self, questions: str, **settings: Unpack[AskOptions]) -> Generation: ...
    @overload
    def ask(self, questions: list[str], **settings: Unpack[AskOptions]) -> list[Generation]: ...
    @overload
    def ask(
        self,
        questions: Texts,
        *,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[AskOptions],
    ) -> Any: ...
    @blocking
    def ask(
        self,
        questions: Texts,
        *,
        history: History = None,
        sources: int = 0,
        answer_start: PerRow[str] = None,
        attention_mask: Texts | None = None,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[GenerationSettings],
    ) -> Work[Any]:
        """Answers one question, or each of a list. No question sees another.

        `history` is earlier (question, answer) pairs, which every question sees. Each answer gets
        up to `sources` spans of the text that support it, and begins with `answer_start`.
        """
        rows = Rows.of_texts("questions", questions).with_options(attention_mask)
        asked = self._asked(rows, history)
        return Asking(asked, {**settings, "n": n}, stream, sources, answer_start).run()

    @blocking
    def extract(
        self,
        schema: Schema,
        *,
        max_new_tokens: int | None = None,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[Extraction]:
        """Asks for each field of a JSON schema or a pydantic class, by its description or its name.

        A field that allows null gets None when the text does not say.
        """
        as_choice("errors", errors, "raise", "return")
        fields = Fields(self._held.engine, schema, max_new_tokens)
        found = yield from fields.extract(self.name, fields.questions().of(self._excerpt), progress)
        if found.error and errors == "raise":
            raise found.error
        return found

    @overload
    def choose(
        self, questions: str, options: Options, **more: Unpack[_ChooseOptions]
    ) -> Choice: ...
    @overload
    def choose(self, questions: Texts, options: Options, **more: Unpack[_ChooseOptions]) -> Any: ...
    @blocking
    def choose(
        self,
        questions: Texts,
        options: Options,
        *,
        history: History = None,
        attention_mask: Texts | None = None,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[Any]:
        """Scores each option as the answer to one question, or to each of a list.

        `options` is one list for all the questions, or a list for each.
        """
        rows = Rows.of_texts("questions", questions).with_options(attention_mask, errors)
        return choose(self._asked(rows, history), self._excerpt.layout, options, progress)

    def tokenize(self, question: Text, *, history: History = None) -> list[int]:
        """Every token that the model sees before it answers this question."""
        return self._asked(Rows([question], single=True), history).text(0).tokens.all_token_ids()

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

    def _asked(self, rows: Rows, history: History) -> Questions:
        return Questions(self._held.engine, rows, history).of(self._excerpt)


class AsyncDocument(AsyncView):
    """The methods of a `Document`, as coroutines."""

    ask = awaitable_overloads(Document.ask)
    extract = awaitable(Document.extract)
    choose = awaitable_overloads(Document.choose)
    tokenize = awaitable(Document.tokenize)
    save = awaitable(Document.save)
    release = awaitable(Document.release)
