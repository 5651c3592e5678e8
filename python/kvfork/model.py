"""A loaded model. Each method checks its arguments and hands them to the module for the job."""

from __future__ import annotations

import os
from collections import abc
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, overload

from kvfork._branching.branch import branch
from kvfork._document import reading, saved
from kvfork._document.catalogue.collection import Collection
from kvfork._generation.beams import as_beams, beam_search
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
    is_list,
)
from kvfork._input.keywords import methods_check_keywords
from kvfork._input.rows import Array, OnError, Rows, Text, Texts, as_one_text
from kvfork._prefix import make
from kvfork._prefix.context import Context, Continuation
from kvfork._prefix.held import as_prefix
from kvfork._prefix.prompts import Bos, Prompt, PromptText
from kvfork._report.progress import Progress
from kvfork._runtime import hub
from kvfork._runtime.aio import AsyncView, awaitable, awaitable_overloads
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Stream, Work, blocking
from kvfork._scoring.hidden import embed, hidden
from kvfork._scoring.next_tokens import next_logprobs
from kvfork._scoring.row_contexts import RowContexts
from kvfork._scoring.score import score
from kvfork._scoring.surprisal import surprisal
from kvfork._text.chat import Message, begun_reply, with_thinking
from kvfork._text.pieces import Special
from kvfork._text.regions import MarkedTexts
from kvfork._text.tools import Tool, ToolChoice, Tools, as_tools
from kvfork.branches import Branches
from kvfork.document import Document
from kvfork.errors import InputError
from kvfork.library import Library
from kvfork.prefix import Prefix
from kvfork.results import FileText, Generation, ModelInfo, Score, Stats, WordSurprisal
from kvfork.store import Store

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack

OnMismatch: TypeAlias = Literal["error", "recompute"]
Prefixes: TypeAlias = Prefix | Sequence[Prefix | None] | None
Contexts: TypeAlias = Texts | Sequence[Text | None] | None
Words: TypeAlias = Sequence[str] | Sequence[Sequence[str] | Array] | Array | None
Spans: TypeAlias = Sequence[tuple[int, int]] | Sequence[Sequence[tuple[int, int]]] | Array | None
Candidates: TypeAlias = int | Sequence[Any] | Mapping[int, Any] | Array
TemplateArgs: TypeAlias = Mapping[str, Any] | None


class _GenerateOptions(GenerationSettings, total=False):
    prefix: Prefixes
    attention_mask: Texts | None
    truncate: Literal["left"] | None
    bos: Bos
    special_tokens: bool
    num_beams: int | None
    length_penalty: float | None


class _ChatOptions(GenerationSettings, total=False):
    prefix: Prefixes
    template_args: TemplateArgs
    thinking: bool | None
    continue_final_message: bool
    tools: Sequence[Tool] | None
    tool_choice: ToolChoice
    parallel_tool_calls: bool


class _ScoreOptions(TypedDict, total=False):
    context_separator: PerRow[str]
    prefix: Prefixes
    top_logprobs: PerRow[int]
    ranks: bool
    eos: bool | str
    layer: int | None
    window: PerRow[int]
    stride: PerRow[int]
    attention_mask: Texts | None
    truncate: Literal["left"] | None
    bos: Bos
    special_tokens: bool
    errors: OnError
    progress: Progress


class _BranchOptions(TypedDict, total=False):
    allow: abc.Collection[int | str] | Array | None
    prefix: Prefixes
    bos: Bos
    special_tokens: bool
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
        num_beams: int | None = 1,
        length_penalty: float | None = 1.0,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[GenerationSettings],
    ) -> Work[Any]:
        """Continues one prompt, or each of a list. The prompts may have any lengths.

        With `n`, a prompt's result is a list of samples, or of its best beams. With `stream`, the
        call returns a generator of `Delta`; closing or dropping it cancels the rows.
        """
        as_choice("truncate", truncate, None, "left")
        rows = Rows.of_texts("prompts", prompts).with_options(attention_mask)
        text_of = self._row_texts(rows, prefix, bos, special_tokens, "the prompt")

        def prompt(row: int, own: RowSettings) -> Prompt:
            text = text_of(row)
            if truncate is None:
                return text.encode_whole()
            return text.shortened().encode_to_fit(self.context_length, own.max_new_tokens)

        beams, penalty = as_beams(num_beams, length_penalty, stream)
        if beams > 1:
            return beam_search(self._engine, rows, {**settings, "n": n}, beams, penalty, prompt)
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
    def score(
        self,
        texts: str,
        *,
        context: str | list[int] | None = None,
        **options: Unpack[_ScoreOptions],
    ) -> Score: ...
    @overload
    def score(
        self,
        texts: list[str] | list[list[int]],
        *,
        context: Contexts = None,
        **options: Unpack[_ScoreOptions],
    ) -> list[Score]: ...
    @overload
    def score(
        self, texts: Texts, *, context: Contexts = None, **options: Unpack[_ScoreOptions]
    ) -> Any: ...
    @blocking
    def score(
        self,
        texts: Texts,
        *,
        context: Contexts = None,
        context_separator: PerRow[str] = None,
        prefix: Prefixes = None,
        top_logprobs: PerRow[int] = 0,
        ranks: bool = False,
        eos: bool | str = False,
        layer: int | None = None,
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
        With `layer`, the predictions are those of the logit lens.
        """
        rows = Rows.of_texts("texts", texts).with_options(attention_mask, errors)
        return score(
            RowContexts(
                self._engine, rows, context, context_separator, _held(prefix), bos, special_tokens
            ),
            top_logprobs=top_logprobs,
            ranks=ranks,
            eos=eos,
            layer=layer,
            window=window,
            stride=stride,
            truncate=truncate,
            progress=progress,
        )

    @blocking
    def surprisal(
        self,
        texts: str | Sequence[str] | Array | None = None,
        *,
        words: Words = None,
        spans: Spans = None,
        context: Contexts = None,
        context_separator: PerRow[str] = None,
        prefix: Prefixes = None,
        bos: Bos = True,
        layer: int | None = None,
        window: int | None = None,
        stride: int | None = None,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[list[WordSurprisal]]:
        """A record for each word of each text, in one flat list, ready for `pandas.DataFrame`.

        `words` or `spans` give each text's own words or regions.
        """
        marked = MarkedTexts(texts, words, spans)
        rows = marked.rows.with_options(errors=errors)
        contexts = RowContexts(
            self._engine, rows, context, context_separator, _held(prefix), bos, parts_words=True
        )
        return surprisal(marked, contexts, layer, window, stride, progress)

    @blocking
    def next_logprobs(
        self,
        texts: Texts,
        tokens: Sequence[int] | Array | None = None,
        *,
        prefix: Prefixes = None,
        layer: int | None = None,
        attention_mask: Texts | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
        progress: Progress = None,
    ) -> Work[NDArray[np.float32]]:
        """The distribution after each text, [rows, vocabulary], or its columns for `tokens`."""
        rows = Rows.of_texts("texts", texts).with_options(attention_mask)
        text_of = self._row_texts(rows, prefix, bos, special_tokens)
        return next_logprobs(self._engine, rows, text_of, tokens, layer, progress)

    @blocking
    def hidden(
        self,
        texts: Texts | None = None,
        *,
        layers: int | Sequence[int] | Array = (-1,),
        pooling: Literal["word", "mean", "last"] | None = None,
        words: Words = None,
        spans: Spans = None,
        prefix: Prefixes = None,
        attention_mask: Texts | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[Any]:
        """The `States` of one text, or of each of a list. Only the layers that they need are run.

        Layers are numbered as in transformers' `hidden_states`.
        """
        marked = MarkedTexts(texts, words, spans)
        rows = marked.rows.with_options(attention_mask, errors)
        place = self._placer(rows, prefix, bos, special_tokens)
        return hidden(self._engine, marked, rows, place, layers, pooling, progress)

    @blocking
    def embed(
        self,
        texts: Texts,
        *,
        pooling: Literal["mean", "last"] | None = None,
        normalize: bool = True,
        prefix: Prefixes = None,
        progress: Progress = None,
    ) -> Work[NDArray[np.float32]]:
        """A vector for each text, [rows, hidden_size], pooled as the model's folder says."""
        rows = Rows.of_texts("texts", texts)
        text_of = self._row_texts(rows, prefix, bos=None, special_tokens=False)
        return embed(self._engine, rows, text_of, pooling, normalize, progress)

    @overload
    def branch(
        self, text: str | list[int], candidates: Candidates, **options: Unpack[_BranchOptions]
    ) -> Branches: ...
    @overload
    def branch(
        self, text: Texts, candidates: Candidates, **options: Unpack[_BranchOptions]
    ) -> Any: ...
    @blocking
    def branch(
        self,
        text: Texts,
        candidates: Candidates,
        *,
        allow: abc.Collection[int | str] | Array | None = None,
        prefix: Prefixes = None,
        bos: Bos = None,
        special_tokens: bool = False,
        progress: Progress = None,
    ) -> Work[Any]:
        """Tries other tokens at each position of a text, or of each of a list.

        `candidates[t]` lists the options that follow tokens 0..t: ids, lists of ids or strings. A
        count means the model's own likeliest. `allow` keeps only options made of those tokens.
        """
        rows = Rows.of_texts("text", text)
        if not rows and isinstance(candidates, Mapping):  # A text of no ids, after its prefix.
            rows = Rows([[]], single=True)
        place = self._placer(rows, prefix, bos, special_tokens)
        found = yield from branch(
            self._engine,
            rows,
            lambda row: place(row, rows.text("the text", row)),
            candidates,
            allow,
            progress,
        )
        return rows.shape([Branches(self._engine, each) for each in found])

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

    def _text(
        self, text: str | list[int], prefix: object, bos: Bos, special_tokens: bool
    ) -> PromptText:
        return PromptText.of(self._engine, text, _held(prefix), bos, special_tokens)

    def _row_texts(
        self, rows: Rows, prefix: object, bos: Bos, special_tokens: bool, name: str = "the text"
    ) -> Callable[[int], PromptText]:
        """For a call that joins each text to its prefix, as a prompt."""
        prefixes = rows.spread("prefix", prefix)
        return lambda row: self._text(rows.text(name, row), prefixes[row], bos, special_tokens)

    def _placer(
        self, rows: Rows, prefix: object, bos: Bos, special_tokens: bool
    ) -> Callable[[int, str | list[int]], Continuation]:
        """For a call in which the prefix keeps its own tokens."""
        prefixes = rows.spread("prefix", _held(prefix))
        after = cache(lambda held: Context(self._engine, "", held, bos, special_tokens))
        return lambda row, text: after(as_prefix(prefixes[row])).place(text)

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


def _held(prefix: Any) -> object:
    """Anything else passes, to be refused with its row."""
    if isinstance(prefix, Prefix):
        return prefix._held
    return [_held(each) for each in prefix] if is_list(prefix) else prefix
