"""The stages. Each runs at once, and returns the rows in order, with results as new columns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

import kvfork
from kvfork._batch.ray.datasets import Result, Run, Stage
from kvfork._text.words import separator_between

if TYPE_CHECKING:
    from ray.data import Dataset

ModelName: TypeAlias = str | os.PathLike[str]

_TOKENS = {
    "token_ids": pa.list_(pa.int32()),
    "logprobs": pa.list_(pa.float64()),
    "top_logprobs": pa.list_(pa.list_(pa.struct([("id", pa.int32()), ("logprob", pa.float64())]))),
    "cached_tokens": pa.int64(),
    "truncated_tokens": pa.int64(),
}
_GENERATION = {
    "text": pa.string(),
    "finish_reason": pa.string(),
    "prompt_tokens": pa.int64(),
    **_TOKENS,
}
_SCORE = {
    "logprob": pa.float64(),
    "offsets": pa.list_(pa.list_(pa.int64())),
    "is_greedy": pa.bool_(),
    "merged": pa.bool_(),
    "bos": pa.bool_(),
    **_TOKENS,
}


def generate(
    dataset: Dataset,
    model: ModelName,
    *,
    column: str = "prompt",
    prefix: str | None = None,
    workers: int | None = None,
    threads: int | None = None,
    batch_size: int = 64,
    load: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Dataset:
    """Continues each row's prompt, after the text `prefix`. See `Model.generate` for `settings`."""
    shared = _for_every_row(settings)

    def prepare(loaded: kvfork.Model) -> Run:
        return _after_prefix(loaded, loaded.generate, prefix, shared)

    return Stage([column], _GENERATION, prepare).apply(
        dataset, _loading(model, load), workers=workers, threads=threads, batch_size=batch_size
    )


def score(
    dataset: Dataset,
    model: ModelName,
    *,
    column: str = "text",
    context_column: str | None = None,
    prefix: str | None = None,
    workers: int | None = None,
    threads: int | None = None,
    batch_size: int = 64,
    load: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Dataset:
    """Scores each row's text, after `prefix` and its context. See `Model.score` for `settings`."""
    shared = _for_every_row(settings)

    def prepare(loaded: kvfork.Model) -> Run:
        run = _after_prefix(loaded, loaded.score, prefix, shared)
        if context_column is None:
            return run
        if shared.get("context_separator") is not None:
            return lambda contexts, texts: run(texts, context=contexts)
        return lambda contexts, texts: run(
            texts, context=contexts, context_separator=list(map(_between_cells, contexts, texts))
        )

    columns = [column] if context_column is None else [context_column, column]
    return Stage(columns, _SCORE, prepare).apply(
        dataset, _loading(model, load), workers=workers, threads=threads, batch_size=batch_size
    )


def ask(
    dataset: Dataset,
    model: ModelName,
    *,
    column: str = "question",
    document: str | None = None,
    document_column: str | None = None,
    instructions: str | None = None,
    template_args: Mapping[str, Any] | None = None,
    thinking: bool = False,
    workers: int | None = None,
    threads: int | None = None,
    batch_size: int = 64,
    load: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Dataset:
    """Answers each row's question about the text `document`, or about the row's own document."""
    if (document is None) == (document_column is None):
        raise kvfork.InputError("ask takes a document or a document_column; give one of the two")
    shared = _for_every_row(settings)
    layout: Any = {
        "instructions": instructions,
        "template_args": template_args,
        "thinking": thinking,
    }

    def prepare(loaded: kvfork.Model) -> Run:
        # The latest document stays held, as its questions may go on in the next batch.
        read = lru_cache(maxsize=1)(partial(loaded.read, **layout, progress=False))

        def about(text: object, questions: list[Any]) -> list[Result]:
            try:
                if not isinstance(text, str):
                    raise kvfork.InputError(f"the document must be a string, not {text!r:.40}")
                held = read(text)
            except kvfork.Error as error:
                return [error] * len(questions)
            return list(held.ask(questions, **shared))

        def about_each(texts: list[Any], questions: list[Any]) -> list[Result]:
            groups = groupby(zip(texts, questions, strict=True), key=lambda row: row[0])
            return [each for text, rows in groups for each in about(text, [q for _, q in rows])]

        return about_each if document is None else partial(about, document)

    columns = [column] if document_column is None else [document_column, column]
    return Stage(columns, _GENERATION, prepare).apply(
        dataset, _loading(model, load), workers=workers, threads=threads, batch_size=batch_size
    )


def _between_cells(context: object, text: object) -> str:
    if isinstance(context, str) and isinstance(text, str):
        return separator_between(context, text)
    return ""


def _loading(model: ModelName, load: Mapping[str, Any] | None) -> dict[str, Any]:
    if "threads" in (load or {}):
        raise kvfork.InputError("give threads to the stage, not in load, so that Ray reserves them")
    return {"progress": False, **(load or {}), "model": model}


def _for_every_row(settings: dict[str, Any]) -> dict[str, Any]:
    for name, value in settings.items():
        if name in ("n", "stream", "errors", "attention_mask"):
            raise kvfork.InputError(f"a stage gives one result for each row, and takes no {name}")
        # The library would match such a list with the rows of each batch.
        if isinstance(value, list | tuple) and name not in ("stop", "allow", "history"):
            raise kvfork.InputError(f"{name} is a list, but a stage takes one value for all rows")
    return {"progress": False, **settings, "errors": "return"}


def _after_prefix(
    model: kvfork.Model, method: Callable[..., Any], text: str | None, settings: dict[str, Any]
) -> Run:
    if text is None:
        return partial(method, **settings)
    rest = dict(settings)
    bos, special_tokens = rest.pop("bos", None), rest.get("special_tokens", False)
    return partial(
        method, prefix=model.prefix(text, bos=bos, special_tokens=special_tokens), **rest
    )
