"""A loaded model. Each method checks its arguments and hands them to the module for the job."""

from __future__ import annotations

import os
from collections import abc
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, overload

from kvfork._branching.branch import branch
from kvfork._document import reading, saved
from kvfork._document.catalogue.collection import Collection
from kvfork._generation.call import Call
from kvfork._generation.replies import Replies
from kvfork._generation.settings import GenerationSettings, PerRow, RowSettings
from kvfork._input.arguments import (
    as_choice,
    as_count,
    as_flag,
    as_path,
    as_string,
    as_token_ids,
    check_ids,
)
from kvfork._input.keywords import methods_check_keywords
from kvfork._input.rows import Array, OnError, Rows, Text, Texts, as_one_text
from kvfork._prefix import make
from kvfork._prefix.context import Context
from kvfork._prefix.held import as_prefix
from kvfork._prefix.prompts import Bos, Prompt, PromptText
from kvfork._report.progress import Progress
from kvfork._runtime import hub
from kvfork._runtime.aio import AsyncView, awaitable, awaitable_overloads
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Stream, Work, blocking
from kvfork._scoring.row_contexts import RowContexts
from kvfork._scoring.score import score
from kvfork._scoring.surprisal import surprisal
from kvfork._text.chat import Message, begun_reply, with_thinking
from kvfork._text.pieces import Special
from kvfork._text.tools import Tool, ToolChoice, Tools, as_tools
from kvfork.branches import Branches
from kvfork.document import Document
from kvfork.errors import InputError
from kvfork.library import Library
from kvfork.prefix import Prefix
from kvfork.results import FileText, Generation, ModelInfo, Score, Stats, WordSurprisal
from kvfork.store import Store

if TYPE_CHECKING:
    from typing_extensions import Unpack

OnMismatch: TypeAlias = Literal["error", "recompute"]
Prefixes: TypeAlias = Prefix | Sequence[Prefix | None] | None
TemplateArgs: TypeAlias = Mapping[str, Any] | None


class _GenerateOptions(GenerationSettings, total=False):
    prefix: Prefixes
    attention_mask: Texts | None
    truncate: Literal["left"] | None
    bos: Bos
    special_tokens: bool


class _ChatOptions(GenerationSettings, total=False):
    prefix: Prefixes
    template_args: TemplateArgs
    thinking: bool | None
    continue_final_message: bool
    tools: Sequence[Tool] | None
    tool_choice: ToolChoice
    parallel_tool_calls: bool


class _ScoreOptions(TypedDict, total=False):
    context: Texts | Sequence[Text | None] | None
    context_separator: PerRow[str]
    prefix: Prefixes
    top_logprobs: PerRow[int]
    window: PerRow[int]
    stride: PerRow[int]
    attention_mask: Texts | None
    truncate: Literal["left"] | None
    bos: Bos
    special_tokens: bool
    errors: OnError
    progress: Progress


@methods_check_keywords(GenerationSettings.__annotations__)
class Model(AbstractContextManager["Model"]):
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
            after = as_prefix(_held(prefix))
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

    # Generating

    @overload
    def generate(
        self,
        prompts: Texts,
        *,
        n: PerRow[int] = None,
        stream: Literal[True],
        **settings: Unpack[_GenerateOptions],
    ) -> Stream: ...
    @overload
    def generate(self, prompts: str, **settings: Unpack[_GenerateOptions]) -> Generation: ...
    @overload
    def generate(
        self, prompts: list[str] | list[list[int]], **settings: Unpack[_GenerateOptions]
    ) -> list[Generation]: ...
    @overload
    def generate(
        self,
        prompts: Texts,
        *,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[_GenerateOptions],
    ) -> Any: ...
    @blocking
    def generate(
        self,
        prompts: Texts,
        *,
        prefix: Prefixes = None,
        attention_mask: Texts | None = None,
        truncate: Literal["left"] | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[GenerationSettings],
    ) -> Work[Any]:
        """Continues one prompt, or each of a list. The prompts may have any lengths.

        With `n`, a prompt's result is a list of samples. With `stream`, the call returns a
        generator of `Delta`; closing or dropping it cancels the rows.
        """
        as_choice("truncate", truncate, None, "left")
        rows = Rows.of_texts("prompts", prompts).with_options(attention_mask)
        prefixes = rows.spread("prefix", prefix)

        def prompt(row: int, own: RowSettings) -> Prompt:
            text = self._text(rows.text("the prompt", row), prefixes[row], bos, special_tokens)
            if truncate is None:
                return text.encode_whole()
            return text.shortened().encode_to_fit(self.context_length, own.max_new_tokens)

        return Call(self._engine, rows, {**settings, "n": n}, stream=stream).run(prompt)

    @overload
    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        *,
        n: PerRow[int] = None,
        stream: Literal[True],
        **settings: Unpack[_ChatOptions],
    ) -> Stream: ...
    @overload
    def chat(self, messages: Sequence[Message], **settings: Unpack[_ChatOptions]) -> Generation: ...
    @overload
    def chat(
        self, messages: Sequence[Sequence[Message]], **settings: Unpack[_ChatOptions]
    ) -> list[Generation]: ...
    @overload
    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        *,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[_ChatOptions],
    ) -> Any: ...
    @blocking
    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        *,
        prefix: Prefixes = None,
        template_args: TemplateArgs = None,
        thinking: bool | None = None,
        continue_final_message: bool = False,
        tools: Sequence[Tool] | None = None,
        tool_choice: ToolChoice = "auto",
        parallel_tool_calls: bool = True,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[GenerationSettings],
    ) -> Work[Any]:
        """Writes the assistant's next turn in one conversation, or in each of a list."""
        rows = Rows.of_conversations(messages)
        prefixes = rows.spread("prefix", prefix)
        arguments = self._template_arguments(template_args, thinking, continue_final_message)
        new_turn = not arguments.get("continue_final_message")
        offered = as_tools(tools, tool_choice, parallel_tool_calls)
        replies = Replies(
            self._engine,
            arguments,
            offered,
            lambda i: None if new_turn else begun_reply(rows.items[i]),
        )

        def prompt(row: int, _: RowSettings) -> Prompt:
            return self._chat(rows.items[row], prefixes[row], arguments, offered).encode_to_run()

        own = {**settings, "n": n}
        call = Call(self._engine, rows, own, stream=stream, new_turn=new_turn, replies=replies)
        return call.run(prompt)

    # Scoring and branching

    @overload
    def score(self, texts: str, **options: Unpack[_ScoreOptions]) -> Score: ...
    @overload
    def score(
        self, texts: list[str] | list[list[int]], **options: Unpack[_ScoreOptions]
    ) -> list[Score]: ...
    @overload
    def score(self, texts: Texts, **options: Unpack[_ScoreOptions]) -> Any: ...
    @blocking
    def score(
        self,
        texts: Texts,
        *,
        context: Texts | Sequence[Text | None] | None = None,
        context_separator: PerRow[str] = None,
        prefix: Prefixes = None,
        top_logprobs: PerRow[int] = 0,
        window: PerRow[int] = None,
        stride: PerRow[int] = None,
        attention_mask: Texts | None = None,
        truncate: Literal["left"] | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[Any]:
        """The log-probability of one text, or of each of a list, after `prefix` and `context`.

        With `window`, a text of any length is scored in windows that start `stride` tokens apart.
        """
        rows = Rows.of_texts("texts", texts).with_options(attention_mask, errors)
        prefixes = [_held(each) for each in rows.spread("prefix", prefix)]
        contexts = RowContexts(
            self._engine, rows, context, context_separator, prefixes, bos, special_tokens
        )
        return score(contexts, top_logprobs, window, stride, truncate, progress)

    @blocking
    def surprisal(
        self,
        texts: str | Sequence[str] | Array,
        *,
        context: Texts | Sequence[Text | None] | None = None,
        context_separator: PerRow[str] = None,
        bos: Bos = True,
        window: int | None = None,
        stride: int | None = None,
        progress: Progress = None,
    ) -> Work[list[WordSurprisal]]:
        """A record for each word of each text, in one flat list, ready for `pandas.DataFrame`."""
        rows = Rows.of_texts("texts", texts)
        contexts = RowContexts(
            self._engine,
            rows,
            context,
            context_separator,
            [None] * len(rows),
            bos,
            parts_words=True,
        )
        return surprisal(contexts, window, stride, progress)

    @blocking
    def branch(
        self,
        text: Text,
        candidates: int | Sequence[Any] | Mapping[int, Any] | Array,
        *,
        allow: abc.Collection[int] | Array | None = None,
        prefix: Prefix | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
        progress: Progress = None,
    ) -> Work[Branches]:
        """Tries other tokens at each position of a text, which is computed once.

        `candidates[t]` lists the options that follow tokens 0..t: ids, lists of ids or strings. A
        count means the model's own likeliest. `allow` keeps only options made of those ids.
        """
        before = Context(self._engine, "", as_prefix(_held(prefix)), bos, special_tokens)
        placed = before.place(as_one_text("branch", "the text", text))
        found = yield from branch(self._engine, placed, candidates, allow, progress)
        return Branches(self._engine, found)

    # Tokens

    def tokenize(self, text: Text, *, bos: Bos = None, special_tokens: bool = False) -> list[int]:
        """The ids that `text` has as a prompt, BOS included."""
        placed = self._text(as_one_text("tokenize", "the text", text), None, bos, special_tokens)
        return placed.tokens_apart.token_ids

    def tokenize_chat(
        self,
        messages: Sequence[Message],
        *,
        template_args: TemplateArgs = None,
        thinking: bool | None = None,
        continue_final_message: bool = False,
        tools: Sequence[Tool] | None = None,
    ) -> list[int]:
        """The ids that `chat` gives the model for one conversation."""
        arguments = self._template_arguments(template_args, thinking, continue_final_message)
        return self._chat(messages, None, arguments, as_tools(tools)).tokens.token_ids

    def render_chat(
        self,
        messages: Sequence[Message],
        *,
        template_args: TemplateArgs = None,
        thinking: bool | None = None,
        continue_final_message: bool = False,
        tools: Sequence[Tool] | None = None,
    ) -> str:
        """The same as text, in which a marker that a message spells looks like the template's."""
        arguments = self._template_arguments(template_args, thinking, continue_final_message)
        pieces = self._chat(messages, None, arguments, as_tools(tools)).pieces
        return "".join(p.spelling if isinstance(p, Special) else str(p) for p in pieces)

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
    def bos_token_id(self) -> int | None:
        """The one that the tokenizer names, whether or not it adds it to a text."""
        return self._engine.tokenizer.named_ids.get("bos_token")

    @property
    def eos_token_id(self) -> int | None:
        """The one that the tokenizer names, or else the first of the model's end tokens."""
        first = next(iter(self._engine.info.end_tokens), None)
        return self._engine.tokenizer.named_ids.get("eos_token", first)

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

    def _text(
        self, text: str | list[int], prefix: object, bos: Bos, special_tokens: bool
    ) -> PromptText:
        return PromptText.of(self._engine, text, _held(prefix), bos, special_tokens)

    def _template_arguments(
        self, template_args: TemplateArgs, thinking: bool | None, continues: bool
    ) -> dict[str, Any]:
        arguments = self._engine.chat_template.arguments(template_args, continues=continues)
        return with_thinking(arguments, thinking)

    def _chat(
        self, messages: object, prefix: object, arguments: dict[str, Any], tools: Tools | None
    ) -> PromptText:
        rendered = self._engine.chat_template.render(messages, arguments, tools)
        return self._text(rendered, prefix, bos=False, special_tokens=True)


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
    branch = awaitable(Model.branch)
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


def _held(prefix: object) -> object:
    """Anything else passes, to be refused with its row."""
    return prefix._held if isinstance(prefix, Prefix) else prefix
