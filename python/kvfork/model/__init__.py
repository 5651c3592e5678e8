"""A loaded model. Each method checks its arguments and hands them to the module for the job."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from kvfork._document import reading, saved
from kvfork._document.catalogue.collection import Collection
from kvfork._input.arguments import as_count, as_flag, as_path, as_string, as_token_ids, check_ids
from kvfork._input.keywords import methods_check_keywords
from kvfork._input.rows import Array, Text, Texts, as_one_text
from kvfork._prefix import make
from kvfork._prefix.held import as_prefix
from kvfork._prefix.prompts import Bos
from kvfork._report.progress import Progress
from kvfork._runtime import hub
from kvfork._runtime.aio import AsyncView, awaitable, awaitable_overloads
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work, blocking
from kvfork.document import Document
from kvfork.errors import InputError
from kvfork.library import Library
from kvfork.model._base import held_by
from kvfork.model._generating import GeneratingCalls, TemplateArgs
from kvfork.model._scoring import ScoringCalls
from kvfork.prefix import Prefix
from kvfork.results import FileText, ModelInfo, Stats
from kvfork.store import Store

OnMismatch: TypeAlias = Literal["error", "recompute"]


@methods_check_keywords()
class Model(GeneratingCalls, ScoringCalls, AbstractContextManager["Model"]):
    """A language model and its cache, made by `kvfork.load`.

    Any number of threads may call it, and their rows share steps. A row's result depends on that
    row alone, to the bit.
    """

    def __init__(self, engine: Engine, store: Store | None) -> None:
        self._engine = engine
        self._store = store

    @property
    def aio(self) -> AsyncModel:
        return AsyncModel(self)

    # Documents

    @blocking
    def read(
        self,
        text: Text | os.PathLike[str] | FileText,
        *,
        instructions: str | None = None,
        template_args: TemplateArgs = None,
        thinking: bool | None = False,
        literal: bool = False,
        progress: Progress = None,
    ) -> Work[Document]:
        """Computes a text once, laid out for questions, or finds it in the cache or the store.

        A `Path` is a file, such as a PDF. Unless `literal`, a string that is only a file's name or
        a URL is taken for a slip.
        """
        if not as_flag("literal", literal):
            reading.refuse_if_name(text)
        layout = reading.as_layout(self._engine, instructions, template_args, thinking)
        source = replace(reading.as_content(text), **layout)
        return Document((yield from reading.read(self._engine, source, progress)))

    def library(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        instructions: str | None = None,
        template_args: TemplateArgs = None,
        thinking: bool | None = False,
    ) -> Library:
        """Opens or starts a library of documents in one file. Without a path, it is in memory."""
        self._engine.tokenizer.require()
        if isinstance(path, Collection):  # The server's, whose documents each have their layout.
            return Library(self._engine, path, {})
        layout = reading.as_layout(self._engine, instructions, template_args, thinking)
        file = None if path is None else as_path("path", path).absolute()
        return Library(self._engine, Collection.of_library(file, self._engine.store), layout)

    @blocking
    def load_document(
        self,
        path: str | os.PathLike[str],
        *,
        on_mismatch: OnMismatch = "error",
        progress: Progress = None,
    ) -> Work[Document]:
        """Opens what `Document.save` wrote. "recompute" rebuilds one that another model made."""
        file = as_path("path", path)
        return Document((yield from saved.load_document(self._engine, file, on_mismatch, progress)))

    # Prefixes

    @blocking
    def prefix(
        self,
        text: Text | None = None,
        *,
        embeddings: Array | Sequence[Sequence[float]] | None = None,
        prefix: Prefix | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
        progress: Progress = None,
    ) -> Work[Prefix]:
        """Computes and holds a text, or input vectors [n, hidden_size], after `prefix` if given."""
        if (text is None) == (embeddings is None):
            raise InputError("prefix takes a text or embeddings; give one of the two")
        if text is None:
            if bos or special_tokens:
                raise InputError("bos and special_tokens are for a text, not for embeddings")
            after = as_prefix(held_by(prefix))
            return Prefix(
                (yield from make.from_embeddings(self._engine, embeddings, after, progress))
            )
        placed = self._text(as_one_text("prefix", "the text", text), prefix, bos, special_tokens)
        return Prefix((yield from make.from_text(placed, progress)))

    @blocking
    def load_prefix(
        self,
        path: str | os.PathLike[str],
        *,
        on_mismatch: OnMismatch = "error",
        progress: Progress = None,
    ) -> Work[Prefix]:
        """Opens what `Prefix.save` wrote. "recompute" rebuilds one that another model made."""
        file = as_path("path", path)
        return Prefix((yield from saved.load_prefix(self._engine, file, on_mismatch, progress)))

    def load_learned_prefix(
        self, path_or_id: str | os.PathLike[str], *, progress: Progress = None
    ) -> Prefix:
        """Holds the virtual tokens of a PEFT prefix-tuning or prompt-tuning adapter."""
        return Prefix(make.from_adapter(self._engine, hub.find_adapter(path_or_id, progress)))

    def import_prefix(
        self,
        past_key_values: object,
        *,
        token_ids: Texts | None = None,
        attention_mask: Texts | None = None,
    ) -> Any:
        """Holds a copy of a transformers cache, or of per-layer (keys, values) pairs.

        One row gives a `Prefix`, and several a list. `attention_mask` leaves their padding out.
        """
        from kvfork._prefix.importing import (
            import_cache,  # It needs NumPy, which is slow to import.
        )

        imported = import_cache(self._engine, past_key_values, token_ids, attention_mask)
        return Prefix(imported[0]) if len(imported) == 1 else list(map(Prefix, imported))

    # Tokens

    def tokenize(self, text: Text, *, bos: Bos = None, special_tokens: bool = False) -> list[int]:
        """The ids that `text` has as a prompt, BOS included."""
        placed = self._text(as_one_text("tokenize", "the text", text), None, bos, special_tokens)
        return placed.tokens_apart.token_ids

    def detokenize(self, ids: Sequence[int] | Array, *, skip_special_tokens: bool = False) -> str:
        token_ids = as_token_ids("ids", ids)
        check_ids("a token id", token_ids, self.vocab_size)
        skip = as_flag("skip_special_tokens", skip_special_tokens)
        return self._engine.tokenizer.decode(token_ids, at_start=True, skip_special=skip)

    def token_bytes(self, token: int) -> bytes:
        """What one token adds to a text, in UTF-8. It may be only part of a character."""
        return self._engine.tokenizer.token_bytes(as_count("token", token, 0, self.vocab_size - 1))

    # The model itself

    @property
    def context_length(self) -> int:
        return self._engine.info.context_length

    @property
    def vocab_size(self) -> int:
        return self._engine.info.vocab_size

    @property
    def has_chat_template(self) -> bool:
        return self._engine.chat_template.available

    @property
    def has_reasoning(self) -> bool:
        """Whether its replies may have a thought."""
        return self._engine.chat_template.thought_format is not None

    @property
    def bos_token_id(self) -> int | None:
        """The one that the tokenizer names, whether or not it adds it to a text."""
        return self._engine.tokenizer.named_ids.get("bos_token")

    @property
    def eos_token_id(self) -> int | None:
        """The one that the tokenizer names, or else the first of the model's end tokens."""
        return self._engine.eos_id

    @property
    def folder(self) -> Path:
        """Where its files are, or its GGUF file. For an id, that is in the download cache."""
        return self._engine.folder

    @property
    def store_limit(self) -> int:
        return self._engine.store_limit

    @property
    def store(self) -> Store | None:
        """Where `read` and `prefix` keep their work, if `load` was given a store."""
        return self._store

    def partition(self, name: str) -> Model:
        """A view of this model that reuses only what was computed under the same name.

        Its prefixes and documents are refused elsewhere. Everything else is the one model's:
        weights, threads, memory, `store`, `stats`, `clear_cache` and `close`.
        """
        native = self._engine.native.partition(as_string("name", name))
        return Model(replace(self._engine, native=native), self._store)

    def info(self) -> ModelInfo:
        return self._engine.describe()

    def stats(self) -> Stats:
        now = self._engine.native.stats()
        return Stats(**{field.name: getattr(now, field.name) for field in fields(Stats)})

    def clear_cache(self) -> None:
        """Drops all that no prefix holds and no row is using, and gives the system its memory."""
        self._engine.native.clear_cache()

    def close(self) -> None:
        """Fails the rows in flight, and frees the weights and the cache. Later calls raise."""
        self._engine.native.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        info = self._engine.info
        return f"<kvfork.Model {self._engine.name}, {info.dtype} on {info.device}>"


class AsyncModel(AsyncView):
    """The methods of a `Model`, as coroutines."""

    read = awaitable(Model.read)
    library = awaitable(Model.library)
    load_document = awaitable(Model.load_document)
    prefix = awaitable(Model.prefix)
    load_prefix = awaitable(Model.load_prefix)
    load_learned_prefix = awaitable(Model.load_learned_prefix)
    import_prefix = awaitable(Model.import_prefix)
    generate = awaitable_overloads(Model.generate)
    chat = awaitable_overloads(Model.chat)
    score = awaitable_overloads(Model.score)
    surprisal = awaitable(Model.surprisal)
    next_logprobs = awaitable(Model.next_logprobs)
    hidden = awaitable(Model.hidden)
    embed = awaitable(Model.embed)
    branch = awaitable_overloads(Model.branch)
    tokenize = awaitable(Model.tokenize)
    tokenize_chat = awaitable(Model.tokenize_chat)
    render_chat = awaitable(Model.render_chat)
    detokenize = awaitable(Model.detokenize)
    token_bytes = awaitable(Model.token_bytes)
    partition = awaitable(Model.partition)
    info = awaitable(Model.info)
    stats = awaitable(Model.stats)
    clear_cache = awaitable(Model.clear_cache)
    close = awaitable(Model.close)
