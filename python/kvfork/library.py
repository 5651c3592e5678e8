"""Many documents, of any length, of which a question reads only the passages that it needs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, overload

from kvfork._document.ask import Asking
from kvfork._document.catalogue.collection import Collection
from kvfork._document.extract import Fields
from kvfork._document.putting import Putting
from kvfork._document.questions import Questions
from kvfork._document.retrieval import Retrieval
from kvfork._generation.grammar import Schema
from kvfork._generation.settings import GenerationSettings, PerRow
from kvfork._input.arguments import as_choice, as_count, as_string, plain, refuse
from kvfork._input.keywords import methods_check_keywords
from kvfork._input.rows import OnError, Rows, Texts
from kvfork._report.progress import Progress, ProgressBar
from kvfork._runtime.aio import AsyncView, awaitable, awaitable_overloads
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Stream, Work, blocking, work_of
from kvfork.document import AskOptions, History
from kvfork.errors import InputError
from kvfork.results import Extraction, FileText, Generation, Put, Source

if TYPE_CHECKING:
    from typing_extensions import Unpack

Names = str | Iterable[str] | None


class _AskOptions(AskOptions, total=False):
    documents: Names


@methods_check_keywords(GenerationSettings.__annotations__)
class Library:
    """Made by `Model.library`. Any number of threads and processes may share its file."""

    def __init__(self, engine: Engine, collection: Collection, layout: dict[str, Any]) -> None:
        self._engine = engine
        self._collection = collection
        self._layout = layout

    @property
    def aio(self) -> AsyncLibrary:
        return AsyncLibrary(self)

    @blocking
    def put(
        self,
        document: str | os.PathLike[str] | FileText,
        *,
        name: str | None = None,
        encoding: str | None = None,
        exclude: Iterable[str | os.PathLike[str]] = (),
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[Any]:
        """Keeps a text, a file, or each file of a folder, and gives a `Put` for each.

        It erases an earlier version under the same name. Nothing is computed yet. In a folder,
        `name` goes before each file's own, `exclude` lists files to leave out, and a bad file does
        not stop the others.
        """
        putting = Putting(self._collection, encoding, exclude)
        put: Put | list[Put] = yield from putting.put(document, name, errors, progress)
        return put

    def remove(self, name: str) -> None:
        """Leaves its text in no file of the library or the store."""
        (id,) = self._collection.ids_of([name])
        self._collection.catalogue.remove(self._collection.owner, id)

    def names(self) -> list[str]:
        """Sorted."""
        return self._collection.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def __len__(self) -> int:
        return self._collection.catalogue.counts()[self._collection.owner]

    def __contains__(self, name: object) -> bool:
        return self._collection.find(as_string("name", name)) is not None

    def __getitem__(self, name: str) -> LibraryDocument:
        self._collection.ids_of([name])
        return LibraryDocument(self, name)

    def search(self, query: str, *, k: int = 5, documents: Names = None) -> list[Source]:
        """The passages that match the words of `query`, the best first. Nothing is computed."""
        return self._among(documents).search(as_string("query", query), as_count("k", k))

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
    @blocking
    def ask(
        self,
        questions: Texts,
        *,
        documents: Names = None,
        sources: int = 1,
        history: History = None,
        answer_start: PerRow[str] = None,
        attention_mask: Texts | None = None,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[GenerationSettings],
    ) -> Work[Any]:
        """As `Document.ask`, but each question is asked of the one passage that suits it best."""
        rows = Rows.of_texts("questions", questions)
        rows = rows.with_options(attention_mask, settings.get("errors", "raise"))
        asked = Questions(self._engine, rows, history)
        asking = Asking(asked, {**settings, "n": n}, stream, sources, answer_start)
        yield from self._among(documents).choose(asked, settings.get("progress"))
        return (yield from asking.run())

    @blocking
    def extract(
        self,
        schema: Schema,
        *,
        documents: Names = None,
        max_new_tokens: int | None = None,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[list[Extraction]]:
        """As `Document.extract`, for each document in turn."""
        as_choice("errors", errors, "raise", "return")
        fields = Fields(self._engine, schema, max_new_tokens)
        found: list[Extraction] = []
        names = self.names() if documents is None else _as_names(documents)
        self._collection.ids_of(names)
        with ProgressBar(progress, "Extracting", "doc") as bar:
            for name in names:
                bar.update(len(found), len(names))
                try:
                    asked = fields.questions()
                    yield from self._among(name).choose(asked, False, whole=True)
                    found.append((yield from fields.extract(name, asked, False)))
                except InputError as error:  # As when it was removed meanwhile.
                    found.append(Extraction(name, {}, {}, None, error.with_traceback(None)))
                if errors == "raise" and (fault := found[-1].error):
                    raise type(fault)(f"{name}: {fault}")
            bar.update(len(found), len(names))
        return found

    def __repr__(self) -> str:
        return f"<kvfork.Library in {self._collection.catalogue.database.path or 'memory'}>"

    def _among(self, documents: Names) -> Retrieval:
        names = None if documents is None else _as_names(documents)
        return Retrieval(self._engine, self._collection, names, self._layout)


@methods_check_keywords(_AskOptions.__annotations__.keys() - {"documents"} | {"n", "stream"})
class LibraryDocument:
    """One document of a library, of any length. Its methods are the library's, for it alone."""

    name: str

    def __init__(self, library: Library, name: str) -> None:
        self._library = library
        self.name = name

    @property
    def aio(self) -> AsyncLibraryDocument:
        return AsyncLibraryDocument(self)

    @property
    def text(self) -> str:
        return str(self._library._collection.get(self.name).source.text)

    def search(self, query: str, *, k: int = 5) -> list[Source]:
        return self._library.search(query, k=k, documents=self.name)

    @blocking
    def ask(self, questions: Texts, **settings: Any) -> Work[Any]:
        return work_of(Library.ask)(self._library, questions, documents=self.name, **settings)

    @blocking
    def extract(
        self,
        schema: Schema,
        *,
        max_new_tokens: int | None = None,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[Extraction]:
        options = {"max_new_tokens": max_new_tokens, "errors": errors, "progress": progress}
        extract = work_of(Library.extract)
        found: list[Extraction] = yield from extract(
            self._library, schema, documents=self.name, **options
        )
        return found[0]

    def __repr__(self) -> str:
        return f"<kvfork.LibraryDocument {self.name!r}>"


class AsyncLibrary(AsyncView):
    """The methods of a `Library`, as coroutines."""

    put = awaitable(Library.put)
    remove = awaitable(Library.remove)
    names = awaitable(Library.names)
    search = awaitable(Library.search)
    ask = awaitable_overloads(Library.ask)
    extract = awaitable(Library.extract)


class AsyncLibraryDocument(AsyncView):
    """The methods of a `LibraryDocument`, as coroutines."""

    search = awaitable(LibraryDocument.search)
    ask = awaitable_overloads(LibraryDocument.ask)
    extract = awaitable(LibraryDocument.extract)


def _as_names(documents: object) -> list[str]:
    if isinstance(documents := plain(documents), str):
        return [documents]
    if not isinstance(documents, Iterable):
        refuse("documents", documents, "a document's name, or a list of them")
    return list(documents)
