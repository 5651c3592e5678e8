"""One owner's documents: their entries in the catalogue, and their share of the memory."""

import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TypeAlias

import kvfork
from kvfork._document.catalogue.catalogue import Catalogue
from kvfork._document.catalogue.collection import Collection
from kvfork._document.catalogue.database import NoRoom
from kvfork._document.catalogue.entries import Entry, Source, describe
from kvfork.server.errors import Refusal
from kvfork.server.quota import Quota
from kvfork.server.turns import WeightedSemaphore
from kvfork.server.workers import in_thread

Opened: TypeAlias = kvfork.Document | kvfork.LibraryDocument
Report: TypeAlias = Callable[[int, int], None]
Waiting: TypeAlias = Callable[[], object]

_WAY_OUT = "delete one, or give the server a --store or more --memory"


class _Held:
    """Releases a document when its entry and its last request have let go of this.

    The document itself may linger in a traceback until the next collection.
    """

    def __init__(self, digest: str, document: kvfork.Document | None, quota: Quota) -> None:
        """It has no document if the text is longer than the context."""
        self.digest, self.document, self.taken = digest, document, 0
        if document is not None:
            self.taken = quota.taken_by(len(document.prefix))
            weakref.finalize(self, document.release)


class Documents:
    """Its coroutines are for the event loop. Its other methods block, and are for any thread.

    A document with no prefix file pins its memory for as long as it is held. Without a store all
    are held, and must fit the share. With one, such a document is held only during a request.
    A text that is longer than the context is not read, and is left to the `library`.
    """

    def __init__(self, model: kvfork.Model, catalogue: Catalogue, owner: str, quota: Quota) -> None:
        self._model = model
        self._catalogue = catalogue
        self._owner = owner
        self._quota = quota
        self._pins = WeightedSemaphore(quota.pinned_tokens)
        self._held: dict[str, _Held] = {}
        self._changing = threading.Lock()

    @property
    def library(self) -> kvfork.Library:
        """A model with no tokenizer refuses."""
        collection: Any = Collection(self._catalogue, self._owner)  # It is no public type.
        return self._model.library(collection)

    def entries(self) -> list[Entry]:
        """The newest first."""
        return self._catalogue.entries(self._owner)

    def entry(self, id: str) -> Entry:
        if (entry := self._catalogue.entry(self._owner, id)) is None:
            raise self._missing(id)
        return entry

    def source(self, id: str) -> Source:
        if (source := self._catalogue.source(self._owner, id)) is None:
            raise self._missing(id)
        return source

    def name(self, id: str) -> str | None:
        """None too for one that is gone, as questions in flight outlast a deletion."""
        entry = self._catalogue.entry(self._owner, id)
        return None if entry is None else entry.name

    def check_ids(self, ids: list[str]) -> None:
        known = {entry.id for entry in self.entries()} if ids else set()
        for id in ids:
            if id not in known:
                raise self._missing(id, "documents")

    async def put(
        self, id: str | None, source: Source, name: str | None, progress: Report, waiting: Waiting
    ) -> tuple[Entry, int]:
        """Replaces the document `id`, or adds one. Returns its entry and its cached tokens.

        The same source under the same name adds nothing.
        """
        entry = await in_thread(describe, self._owner, name, source, int(time.time()))
        entry = replace(entry, id=id or entry.id)
        await in_thread(self._check_place, entry, id)

        def report(done: int, total: int) -> None:
            self._check_memory(entry, total, id)  # The length is known from the first report.
            progress(done, total)

        # Its tokens are not known yet. Each takes at least a byte of the source.
        most = self._quota.taken_by(min(entry.nbytes, self._model.context_length))
        async with self._pins.borrowing(most, waiting):
            try:
                document = await self._read(entry.id, source, report)
                return await in_thread(self._keep, entry, source, document, id)
            except BaseException:  # It spares the files of a document that was kept.
                await in_thread(self._catalogue.erase_copies, source)
                raise

    @asynccontextmanager
    async def open(self, id: str, progress: Report, waiting: Waiting) -> AsyncIterator[Opened]:
        """One that is not held is found in the cache or the store, or else read again.

        One that is longer than the context is the library's.
        """
        entry = await in_thread(self.entry, id)
        async with AsyncExitStack() as pin:
            try:
                if (held := self._holding(entry)) is None:
                    tokens = self._quota.taken_by(entry.tokens)
                    await pin.enter_async_context(self._pins.borrowing(tokens, waiting))
                    held = self._holding(entry) or await self._read_again(entry, progress)
                    if held.document is None or held is self._holding(entry):
                        await pin.aclose()
                    else:
                        self._check_pin(held.document, "document_id")
                yield held.document or await in_thread(lambda: self.library[id])
            finally:
                held = None

    def remove(self, id: str) -> None:
        """Its memory is free for others once the questions in flight let go of it."""
        with self._changing:
            if not self._catalogue.remove(self._owner, id):
                raise self._missing(id)
            self._held.pop(id, None)

    async def _read(self, id: str, source: Source, progress: Report) -> kvfork.Document | None:
        text = source.text
        try:
            return await self._model.aio.read(
                kvfork.FileText(id, text, source.page_starts) if isinstance(text, str) else text,
                instructions=source.instructions,
                template_args=source.template_args,
                thinking=source.thinking,
                literal=True,
                progress=progress,
            )
        except kvfork.ContextOverflow:
            if isinstance(text, str):
                return None
            raise  # Token ids cannot be searched.

    def _keep(
        self, entry: Entry, source: Source, document: kvfork.Document | None, id: str | None
    ) -> tuple[Entry, int]:
        with ExitStack() as on_failure:
            cached_tokens = 0
            if document is not None:
                on_failure.enter_context(document)
                self._check_pin(document, "text")
                cached_tokens = document.prefix.cached_tokens
            entry = self._as_read(entry, source, document)
            with self._changing:
                self._check_place(entry, id)
                self._check_memory(entry, entry.tokens, id)
                keep = self._catalogue.add if id is None else self._catalogue.replace
                if (kept := keep(entry, source, _file_of(document))) is None:
                    raise self._missing(entry.id)
                self._hold(kept, document)
                on_failure.pop_all()
        return kept, cached_tokens

    def _ids_check(self, source: Source) -> int | None:
        with suppress(kvfork.InputError):  # The model has no tokenizer, or lacks one of the ids.
            return source.ids_check(self._model.detokenize)
        return None

    def _as_read(self, entry: Entry, source: Source, document: kvfork.Document | None) -> Entry:
        tokens = 0 if document is None else len(document.prefix)
        return replace(entry, tokens=tokens, ids_check=self._ids_check(source))

    async def _read_again(self, entry: Entry, progress: Report) -> _Held:
        source = await in_thread(self.source, entry.id)
        if entry.ids_check not in (None, await in_thread(self._ids_check, source)):
            message = "the document was uploaded as token ids, which this model reads otherwise"
            raise Refusal(f"{message}; upload it again", "document_id")
        try:
            document = await self._read(entry.id, source, progress)
        except BaseException:  # The part that was read is in the store.
            await in_thread(self._erase_if_gone, entry.id, source)
            raise
        return await in_thread(self._note_reading, entry.id, source, document)

    def _erase_if_gone(self, id: str, source: Source) -> Entry | None:
        """Its entry, unless it was deleted or replaced while it was being read."""
        if (entry := self._catalogue.entry(self._owner, id)) and entry.digest == source.digest:
            return entry
        self._catalogue.erase_copies(source)
        return None

    def _note_reading(self, id: str, source: Source, document: kvfork.Document | None) -> _Held:
        with self._changing:
            if (entry := self._erase_if_gone(id, source)) is None:
                return _Held(source.digest, document, self._quota)
            entry = self._as_read(entry, source, document)
            with suppress(NoRoom):  # A deletion finds the file by its text too.
                self._catalogue.note_reading(entry, _file_of(document))
            return self._hold(entry, document)

    def _hold(self, entry: Entry, document: kvfork.Document | None) -> _Held:
        """One that may not stay lasts only as long as the result."""
        held = _Held(entry.digest, document, self._quota)
        if document is None or self._model.store is None or _file_of(document):
            self._held[entry.id] = held
        else:
            self._held.pop(entry.id, None)
        return held

    def _holding(self, entry: Entry) -> _Held | None:
        held = self._held.get(entry.id)  # Another process may have replaced the document.
        return held if held and held.digest == entry.digest else None

    def _check_place(self, new: Entry, replaced: str | None) -> None:
        """Refuses a new document, or a new version, that there is no place for."""
        growth = new.nbytes
        if replaced is not None:
            if (growth := new.nbytes - self.entry(replaced).nbytes) <= 0:
                return
        elif self._catalogue.has(new):
            return
        elif (count := self._catalogue.counts()[self._owner]) >= self._quota.documents:
            raise Refusal(
                f"there are {count:,} documents, and the limit is {self._quota.documents:,}; "
                "delete one, or raise the server's --max-documents",
                "text",
                code="limit_exceeded",
            )
        self._catalogue.check_room(replace(new, nbytes=growth), self._quota.owners)
        if self._model.store is None:
            others = self._catalogue.text_bytes(self._owner) + growth - new.nbytes
            if others + new.nbytes > self._quota.text_bytes:
                raise _out_of_memory(
                    f"text has {new.nbytes:,} bytes and the other documents have {others:,}, but "
                    f"memory holds {self._quota.text_bytes:,} for them; {_WAY_OUT}",
                    "text",
                )

    def _check_memory(self, new: Entry, tokens: int, replaced: str | None) -> None:
        if self._model.store is not None or not tokens:
            return
        # Documents that differ only by name share their memory.
        taken = {x.digest: x.taken for id, x in self._held.copy().items() if id != replaced}
        taken.pop(new.digest, None)
        held = sum(taken.values())
        if held + tokens + self._quota.for_snapshots(tokens) > self._quota.pinned_tokens:
            raise _out_of_memory(
                f"text has {self._quota.describe(tokens)} and the other documents take {held:,}, "
                f"but memory holds {self._quota.pinned_tokens:,} for them; {_WAY_OUT}",
                "text",
            )

    def _check_pin(self, document: kvfork.Document, param: str) -> None:
        tokens, quota = len(document.prefix), self._quota
        is_pinned = self._model.store is not None and document.prefix.stored_at is None
        fits = tokens + quota.for_snapshots(tokens) <= quota.pinned_tokens
        if is_pinned and not fits and quota.owners > 1:
            raise _out_of_memory(
                f"the store has no room for the document's {quota.describe(tokens)}, and memory "
                f"holds {quota.pinned_tokens:,} for each owner; give the server more "
                "--store-limit, disk or --memory",
                param,
            )

    def _missing(self, id: str, param: str = "document_id") -> Refusal:
        self._held.pop(id, None)  # Another process may have deleted it.
        message = f"there is no document {id[:50]!r}; GET /v1/documents lists them"
        return Refusal(message, param, status=404, code="document_not_found")


def _file_of(document: kvfork.Document | None) -> str | None:
    path = None if document is None else document.prefix.stored_at
    return None if path is None else path.name


def _out_of_memory(message: str, param: str) -> Refusal:
    return Refusal(message, param, status=413, code="out_of_memory")
