"""What `ask` puts its questions to: a document that is read whole, or a library's passages."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import kvfork
from kvfork._files.folders import files_in
from kvfork._files.names import storable
from kvfork._files.reading import is_plain_text
from kvfork.cli import failures, terminal
from kvfork.cli.text_files import STDIN, can_reread, is_saved_prefix, read_text

_QUESTION_TOKENS = 256  # With the template's own.
_CHARACTERS_IN_TOKEN = 16  # Far more than any real text has.


class Subject(NamedTuple):
    ask: Callable[..., Any]
    is_searched: bool = False  # Only some passages are read, so the sources are always shown.
    is_complete: bool = True  # No file failed.


def read_input(path: str, encoding: str | None) -> kvfork.FileText | Path:
    """A file's text, or its path if it is a saved document."""
    if path == STDIN:
        return kvfork.FileText("standard input", read_text(path, encoding))
    if can_reread(path) and is_saved_prefix(Path(path)):
        return Path(path)
    if is_plain_text(Path(path)):
        return kvfork.FileText(storable(Path(path).name), read_text(path, encoding))
    return kvfork.read_file(path, encoding=encoding)


@dataclass(frozen=True)
class Reader:
    model: kvfork.Model
    layout: Mapping[str, Any]
    store: kvfork.Store | None
    library: Path | None

    def saved(self, path: Path, on_mismatch: Literal["error", "recompute"]) -> Subject:
        return self._whole(partial(self.model.load_document, path, on_mismatch=on_mismatch))

    def text(self, file: kvfork.FileText, answer_tokens: int) -> Subject:
        if self._leaves_room(file.text, answer_tokens):
            with suppress(kvfork.ContextOverflow), self._telling_what_is_kept():
                return self._whole(partial(self.model.read, file, literal=True, **self.layout))
        library = self.model.library(self.library, **self.layout)
        library.put(file, name=file.name)
        terminal.note(
            f"{file.name} is too long for the model's context of {self.model.context_length:,} "
            "tokens, so only the passages found for each question are read"
        )
        return Subject(library[file.name].ask, is_searched=True)

    def folder(self, folder: str, files: Mapping[str, Path], encoding: str | None) -> Subject:
        """Only `files` are asked: a kept library may hold others, and so may the folder."""
        library = self.model.library(self.library, **self.layout)
        others = set(files_in(Path(folder))) - set(files.values())
        # With a name, its files may replace those that came from another copy of the folder.
        puts = library.put(
            Path(folder), name=".", encoding=encoding, exclude=others, errors="return"
        )
        for error in [put.error for put in puts if put.error]:  # All, as no table has them.
            terminal.report(failures.in_flags(str(error)))
        if not (names := [put.name for put in puts if not put.error]):
            raise failures.CommandError(f"no file in {folder} could be read")
        counts = sorted(Counter(put.status for put in puts).items())
        statuses = ", ".join(f"{count:,} {status}" for status, count in counts)
        terminal.note(f"{folder}: {terminal.counted(len(puts), 'file')} ({statuses})")
        terminal.note(
            "only the passages found for each question are read; for a question about every "
            "document, use `kvfork extract`"
        )
        ask = partial(library.ask, documents=names)
        return Subject(ask, is_searched=True, is_complete=len(names) == len(puts))

    def _leaves_room(self, text: str, answer_tokens: int) -> bool:
        """A high --max-new-tokens is a cap and no forecast, so a quarter of the context will do."""
        context = self.model.context_length
        start = self.layout.get("instructions", "") + text[: context * _CHARACTERS_IN_TOKEN]
        room = min(_QUESTION_TOKENS + answer_tokens, context // 4)
        return len(self.model.tokenize(start)) + room <= context

    def _whole(self, read: Callable[[], kvfork.Document]) -> Subject:
        started = time.monotonic()
        document = read()
        prefix, seconds = document.prefix, time.monotonic() - started
        terminal.note(
            f"document: {terminal.counted(len(prefix), 'token')}, {prefix.cached_tokens:,} reused, "
            f"{len(prefix) - prefix.cached_tokens:,} computed, in {seconds:.1f} s"
        )
        if prefix.stored_at is not None:
            terminal.note(f"kept in {prefix.stored_at}")
        if self.library is not None:
            terminal.warn("--library has no effect, because the document is read whole")
        return Subject(document.ask)

    @contextmanager
    def _telling_what_is_kept(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self.store is not None and self.model.stats().computed_tokens:
                terminal.note(
                    f"the part that was read is kept in {self.store.folder}; "
                    "the next run goes on from it"
                )
            raise
