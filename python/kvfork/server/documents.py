"""One owner's documents: their entries in the catalogue, and their share of the memory."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

import kvfork
from kvfork._document.catalogue.catalogue import Catalogue
from kvfork._document.catalogue.database import NoRoom
from kvfork._document.catalogue.entries import Entry, Source, describe
from kvfork.server.errors import Refusal
from kvfork.server.turns import WeightedSemaphore

Report: TypeAlias = Callable[[int, int], None]
Waiting: TypeAlias = Callable[[], None]

_PAGE_TOKENS = 32  # The cache holds whole pages.


@dataclass(frozen=True)
class Quota:
    """What one owner may take."""

    documents: int
    pinned_tokens: int
    owners: int
    """How many have such a quota."""
    snapshot_tokens: int
    """Each snapshot of a hybrid's state takes the room of this many."""
    snapshot_interval: int

    def for_snapshots(self, tokens: int) -> int:
        interval = self.snapshot_interval
        return math.ceil(tokens / interval) * self.snapshot_tokens if interval else 0

    def taken_by(self, tokens: int) -> int:
        return tokens + -tokens % _PAGE_TOKENS + self.for_snapshots(tokens)

    def describe(self, tokens: int) -> str:
        more = self.for_snapshots(tokens)
        return f"{tokens:,} tokens" + f" (and snapshots as large as {more:,})" * bool(more)


class Documents:
    """Safe on any thread, but not for the event loop.

    A document with no prefix file pins its memory for as long as it is held. Without a store all
    are held, and must fit the share. With one, such a document is held only during a request.
    """

    def __init__(self, model: kvfork.Model, catalogue: Catalogue, owner: str, quota: Quota) -> None:
        self._model = model
        self._catalogue = catalogue
        self._owner = owner
        self._quota = quota
        self._pins = WeightedSemaphore(quota.pinned_tokens)
        self._held: dict[str, kvfork.Document] = {}
        self._pinned: dict[str, tuple[str, int]] = {}  # Without a store: digests and tokens.
        self._changing = threading.Lock()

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

    def add(
        self, source: Source, name: str | None, progress: Report, waiting: Waiting
    ) -> tuple[Entry, int]:
        """Its entry and its cached tokens. The same source under the same name adds nothing."""
        entry = describe(self._owner, name, source, int(time.time()))
        self._check_place(entry)

        def report(done: int, total: int) -> None:
            self._check_memory(entry, total)  # The length is known from the first report.
            progress(done, total)

        # Its tokens are not known yet. Each takes at least a byte of the source.
        most = self._quota.taken_by(min(entry.nbytes, self._model.context_length))
        with self._pins.borrowing(most, waiting), ExitStack() as on_failure:
            on_failure.callback(self._catalogue.erase_copies, source)
            document = on_failure.enter_context(self._read(source, report))
            self._check_pin(document, "text")
            prefix, check = document.prefix, self._ids_check(source)
            entry = replace(entry, tokens=len(prefix), ids_check=check)
            with self._changing:
                self._check_place(entry)
                self._check_memory(entry, entry.tokens)
                entry = self._catalogue.add(entry, source, _file_of(document))
                if self._model.store is None:
                    self._pinned[entry.id] = entry.digest, self._quota.taken_by(entry.tokens)
                on_failure.pop_all()
                cached_tokens = prefix.cached_tokens
                if not self._hold(entry.id, document):
                    document.release()
        return entry, cached_tokens

    @contextmanager
    def open(self, id: str, progress: Report, waiting: Waiting) -> Iterator[kvfork.Document]:
        """One that is not held is found in the cache or the store, or else read again."""
        entry = self.entry(id)
        with ExitStack() as pin:
            if (document := self._held.get(id)) is None:
                pin.enter_context(self._pins.borrowing(self._quota.taken_by(entry.tokens), waiting))
                document = self._held.get(id) or self._read_again(entry, progress)
                if self._held.get(id) is document:
                    pin.close()
                else:
                    pin.enter_context(document)
                    self._check_pin(document, "document_id")
            yield document

    def remove(self, id: str) -> None:
        """Its memory is free for others once the questions in flight let go of it."""
        with self._changing:
            if not self._catalogue.remove(self._owner, id):
                raise self._missing(id)
            self._held.pop(id, None)
            self._pinned.pop(id, None)

    def _read(self, source: Source, progress: Report) -> kvfork.Document:
        return self._model.read(
            source.text,
            instructions=source.instructions,
            template_args=source.template_args,
            thinking=source.thinking,
            literal=True,
            progress=progress,
        )

    def _ids_check(self, source: Source) -> int | None:
        with suppress(kvfork.InputError):  # The model has no tokenizer, or lacks one of the ids.
            return source.ids_check(self._model.detokenize)
        return None

    def _read_again(self, entry: Entry, progress: Report) -> kvfork.Document:
        source = self.source(entry.id)
        check = self._ids_check(source)
        if entry.ids_check not in (None, check):
            message = "the document was uploaded as token ids, which this model reads otherwise"
            raise Refusal(f"{message}; upload it again", "document_id")
        try:
            document = self._read(source, progress)
            entry = replace(entry, tokens=len(document.prefix), ids_check=check)
            with suppress(NoRoom):  # A deletion finds the file by its text too.
                self._catalogue.note_reading(entry, _file_of(document))
            self._hold(entry.id, document)
        finally:
            if self._catalogue.entry(self._owner, entry.id) is None:  # Deleted meanwhile.
                self._held.pop(entry.id, None)
                self._catalogue.erase_copies(source)
        return document

    def _hold(self, id: str, document: kvfork.Document) -> bool:
        if may_stay := self._model.store is None or document.prefix.stored_at is not None:
            self._held[id] = document
        return may_stay

    def _check_place(self, new: Entry) -> None:
        """Refuses a new document that there is no place for."""
        if self._catalogue.has(new):
            return
        if (count := self._catalogue.counts()[self._owner]) >= self._quota.documents:
            raise Refusal(
                f"there are {count:,} documents, and the limit is {self._quota.documents:,}; "
                "delete one, or raise the server's --max-documents",
                "text",
                code="limit_exceeded",
            )
        self._catalogue.check_room(new, self._quota.owners)

    def _check_memory(self, new: Entry, tokens: int) -> None:
        if self._model.store is not None:
            return
        # Documents that differ only by name share their memory.
        by_digest = dict(self._pinned.copy().values())
        held = sum(by_digest.values()) - by_digest.get(new.digest, 0)
        if held + tokens + self._quota.for_snapshots(tokens) > self._quota.pinned_tokens:
            raise _out_of_memory(
                f"text has {self._quota.describe(tokens)} and the other documents take {held:,}, "
                f"but memory holds {self._quota.pinned_tokens:,} for them; delete one, or give the "
                "server a --store or more --memory",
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

    def _missing(self, id: str) -> Refusal:
        self._held.pop(id, None)  # Another process may have deleted it.
        message = f"there is no document {id[:50]!r}; GET /v1/documents lists them"
        return Refusal(message, "document_id", status=404, code="document_not_found")


def _file_of(document: kvfork.Document) -> str | None:
    path = document.prefix.stored_at
    return None if path is None else path.name


def _out_of_memory(message: str, param: str) -> Refusal:
    return Refusal(message, param, status=413, code="out_of_memory")
