"""One tenant's documents. With a store, each has a record there, and so outlives a restart."""

import hashlib
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

import kvfork
from kvfork.server.errors import Refusal, log

Report = Callable[[int, int], None]


class Record(BaseModel):
    """All that it takes to read a document again. Files outlive releases: only ever add fields."""

    model: str
    text: str | list[int]
    instructions: str | None
    name: str | None
    created: int
    tokens: int
    stored_as: str | None
    """The store's file of its keys and values, which is only a cache."""


class Shelf:
    """Safe on any thread. `records` and `record` take no lock, so the event loop may call them."""

    def __init__(
        self, model: kvfork.Model, owner: str, most_documents: int, most_tokens: int | None
    ) -> None:
        self._model = model
        self._model_name = model.info().name
        self._most_documents = most_documents
        self._most_tokens = most_tokens
        self._folder = None if model.store is None else model.store.folder / "documents" / owner
        self._records = self._load_records()
        self._held: dict[str, kvfork.Document] = {}
        self._changing = threading.Lock()

    def records(self) -> list[tuple[str, Record]]:
        """The newest first."""
        return sorted(self._records.copy().items(), key=lambda item: item[1].created)[::-1]

    def record(self, id: str) -> Record:
        if (record := self._records.get(id)) is None:
            message = f"there is no document {id[:50]!r}; GET /v1/documents lists them"
            raise Refusal(message, "document_id", status=404, code="document_not_found")
        return record

    def add(
        self, text: str | list[int], instructions: str | None, name: str | None, progress: Report
    ) -> tuple[str, Record, int]:
        """Its id, record and cached tokens. The id follows from the content: a retry adds none."""
        content = json.dumps([self._model_name, text, instructions])
        id = "doc-" + hashlib.sha256(content.encode()).hexdigest()[:24]

        def report(done: int, total: int) -> None:
            self._check_room(id, total)  # The length is known from the first report on.
            progress(done, total)

        self._check_room(id, 0)
        document = self._model.read(text, instructions=instructions, progress=report)
        prefix, earlier = document.prefix, self._records.get(id)
        record = Record(
            model=self._model_name,
            text=text,
            instructions=instructions,
            name=earlier.name if earlier and name is None else name,
            created=earlier.created if earlier else int(time.time()),
            tokens=len(prefix),
            stored_as=prefix.stored_at.name if prefix.stored_at else None,
        )
        try:
            with self._changing:
                self._check_room(id, record.tokens)
                self._keep(id, record, document)
        except Refusal:
            document.release()
            raise
        return id, record, prefix.cached_tokens

    def open(self, id: str, progress: Report) -> kvfork.Document:
        """After a restart, the first use finds it in the store, or else reads it again."""
        record = self.record(id)
        if (document := self._held.get(id)) is not None:
            return document
        document = self._model.read(
            record.text, instructions=record.instructions, progress=progress
        )
        stored_at = document.prefix.stored_at
        stored_as = stored_at.name if stored_at else None
        update = {"tokens": len(document.prefix), "stored_as": stored_as}
        with self._changing:
            if (latest := self._records.get(id)) is None:  # Deleted meanwhile.
                self._remove_stored(stored_as)
            else:
                self._keep(id, latest.model_copy(update=update), document)
        return document

    def remove(self, id: str) -> None:
        """Its memory is free for others once the questions in flight let go of it."""
        with self._changing:
            record = self.record(id)
            if self._folder is not None:
                (self._folder / f"{id}.json").unlink(missing_ok=True)
            del self._records[id]
            self._held.pop(id, None)
            self._remove_stored(record.stored_as)

    def _check_room(self, id: str, tokens: int) -> None:
        others = [record for known, record in self._records.copy().items() if known != id]
        held = sum(record.tokens for record in others)
        if len(others) >= self._most_documents:
            raise Refusal(
                f"there are {len(others):,} documents, and the limit is {self._most_documents:,}; "
                "delete one, or raise the server's --max-documents",
                "text",
                code="limit_exceeded",
            )
        if self._most_tokens is not None and held + tokens > self._most_tokens:
            raise Refusal(
                f"text has {tokens:,} tokens and the other documents {held:,}, but memory holds "
                f"{self._most_tokens:,} for them; delete one, or give the server a --store or more "
                "--memory",
                "text",
                status=413,
                code="out_of_memory",
            )

    def _keep(self, id: str, record: Record, document: kvfork.Document) -> None:
        if self._folder is not None and self._records.get(id) != record:
            try:
                _write_whole(self._folder / f"{id}.json", record.model_dump_json())
            except OSError as error:
                log.warning("A document will not outlive a restart: %s", error)
        self._records[id], self._held[id] = record, document

    def _remove_stored(self, name: str | None) -> None:
        if self._model.store is not None and name is not None:
            self._model.store.remove(name)

    def _load_records(self) -> dict[str, Record]:
        records = {}
        for file in sorted(self._folder.glob("doc-*.json")) if self._folder else []:
            try:
                record = Record.model_validate_json(file.read_bytes())
            except (OSError, ValueError):
                log.warning("%s cannot be read, so its document is not served", file)
                continue
            if record.model == self._model_name:
                records[file.stem] = record
        return records


def _write_whole(path: Path, text: str) -> None:
    """After a crash, `path` is the old file or the new. Only its owner may read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(".part", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
