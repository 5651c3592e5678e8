"""The stages. Each runs at once, and returns the rows in order, with results as new columns."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
from ray.data import Dataset

import kvfork
from kvfork._batch import jobs
from kvfork._batch.fields import SEPARATOR, given, with_separator
from kvfork._batch.ray.stage import run_stage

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
    _check_for_every_row(settings)

    def prepare(loaded: kvfork.Model) -> jobs.Job:
        loaded.generate([[]], errors="return", **settings)  # A bad setting would fail every row.
        return partial(jobs.generate, loaded, **_after_prefix(loaded, prefix, settings))

    columns = {"prompt": column}
    return run_stage(
        dataset, columns, _GENERATION, prepare, model, load, workers, threads, batch_size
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
    _check_for_every_row(settings)
    separator = settings.pop(SEPARATOR, None)

    def prepare(loaded: kvfork.Model) -> jobs.Job:
        loaded.score([[]], errors="return", **settings)
        job = partial(jobs.score, loaded, **_after_prefix(loaded, prefix, settings))
        return lambda **cells: job(**with_separator(cells, separator))

    columns = given(context=context_column, text=column)
    return run_stage(dataset, columns, _SCORE, prepare, model, load, workers, threads, batch_size)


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
    _check_for_every_row(settings)

    def prepare(loaded: kvfork.Model) -> jobs.Job:
        loaded.generate([[]], errors="return", **given(**settings | {"history": None}))
        read = jobs.reader(
            loaded, instructions=instructions, template_args=template_args, thinking=thinking
        )
        return partial(jobs.ask, read, document=document, **settings)

    columns = given(document=document_column, question=column)
    may_think = thinking is not False or "enable_thinking" in (template_args or {})
    results = _GENERATION | ({"reasoning": pa.string()} if may_think else {})
    return run_stage(dataset, columns, results, prepare, model, load, workers, threads, batch_size)


def _check_for_every_row(settings: dict[str, Any]) -> None:
    settings.pop("progress", None)  # A stage has one bar, for all of its rows.
    for name, value in settings.items():
        if name in ("n", "stream", "errors", "attention_mask"):
            raise kvfork.InputError(f"a stage gives one result for each row, and takes no {name}")
        if isinstance(value, list | tuple) and name not in ("stop", "allow", "history"):
            raise kvfork.InputError(f"{name} is a list, but a stage takes one value for all rows")


def _after_prefix(
    model: kvfork.Model, text: str | None, settings: dict[str, Any]
) -> dict[str, Any]:
    if text is None:
        return settings
    rest = dict(settings)
    bos, special_tokens = rest.pop("bos", None), rest.get("special_tokens", False)
    return rest | {"prefix": model.prefix(text, bos=bos, special_tokens=special_tokens)}
