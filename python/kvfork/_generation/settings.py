"""The keywords of generate, chat and ask, sorted into one set a row."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeAlias, TypedDict, TypeVar

from kvfork._generation.grammar import Grammar, Schema, as_regex, as_schema
from kvfork._input.arguments import (
    MAX_COUNT,
    as_count,
    as_flag,
    as_number,
    as_string,
    as_token_ids,
    as_token_set,
    check_size,
    is_list,
    plain,
    refuse,
)
from kvfork._input.limits import MAX_SAMPLES, MAX_STOP_CHARACTERS, MAX_STOPS
from kvfork._input.rows import Array, OnError, Rows
from kvfork._report.progress import Progress, as_progress
from kvfork.errors import InputError

T = TypeVar("T")
PerRow: TypeAlias = T | Sequence[T | None] | Array | None

DEFAULT_MAX_NEW_TOKENS = 256


def _as_stops(name: str, value: Any) -> tuple[str, ...]:
    stops = tuple(value) if is_list(value) or isinstance(value, Set) else (value,)
    check_size(name, len(stops), MAX_STOPS, "strings", "give fewer")
    for stop in stops:
        if not as_string(name, stop):
            refuse(name, stop, "a string of one character or more")
        check_size(name, len(stop), MAX_STOP_CHARACTERS, "characters", "shorten it")
    return stops


def _as_bias(name: str, value: Any) -> list[tuple[int, float]]:
    if not isinstance(value, Mapping):
        refuse(name, value, "a dict from token id to number")
    ids = as_token_ids(f"the keys of {name}", list(value))
    return [
        (i, as_number(f"{name}[{i}]", bias)) for i, bias in zip(ids, value.values(), strict=True)
    ]


_as_samples = partial(as_count, least=1, most=MAX_SAMPLES)
_as_seed = partial(as_count, most=2**64 - 1)


class GenerationSettings(TypedDict, total=False):
    """The keywords that `generate`, `chat` and `ask` share. None means the default."""

    max_new_tokens: Annotated[PerRow[int], as_count]
    min_new_tokens: Annotated[PerRow[int], as_count]
    temperature: Annotated[PerRow[float], as_number]
    top_k: Annotated[PerRow[int], as_count]
    top_p: Annotated[PerRow[float], as_number]
    min_p: Annotated[PerRow[float], as_number]
    repetition_penalty: Annotated[PerRow[float], as_number]
    presence_penalty: Annotated[PerRow[float], as_number]
    frequency_penalty: Annotated[PerRow[float], as_number]
    logit_bias: Annotated[PerRow[Mapping[int, float]], _as_bias]
    allow: Annotated[PerRow[Collection[int]], as_token_set]
    seed: Annotated[PerRow[int], _as_seed]
    stop: Annotated[PerRow[str | Sequence[str]], _as_stops]
    stop_token_ids: Annotated[PerRow[Collection[int]], as_token_set]
    ignore_eos: Annotated[PerRow[bool], as_flag]
    top_logprobs: Annotated[PerRow[int], as_count]
    json_schema: Annotated[PerRow[Schema], as_schema]
    regex: Annotated[PerRow[str], as_regex]
    draft: Annotated[PerRow[bool], as_flag]
    errors: OnError
    progress: Progress


_CONVERTERS: dict[str, Callable[[str, Any], Any]] = {"n": _as_samples} | {
    name: convert
    for name, hint in GenerationSettings.__annotations__.items()
    for convert in getattr(hint, "__metadata__", ())
}


@dataclass(frozen=True)
class RowSettings:
    native: dict[str, Any]
    """Keywords of `_native.GenerationRequest`."""
    stop: tuple[str, ...]
    n: int | None
    grammar: Grammar | None
    stop_token_ids: frozenset[int]

    @property
    def max_new_tokens(self) -> int:
        return int(self.native.get("max_new_tokens", DEFAULT_MAX_NEW_TOKENS))


class CallSettings:
    """A value that all rows share is checked here, once. A row's own is checked with the row."""

    def __init__(self, given: Mapping[str, Any], rows: Rows) -> None:
        values = dict(given)
        self.progress = as_progress(values.pop("progress", None))
        values.pop("errors", None)  # The rows have it.
        self._shared: dict[str, Any] = {}
        self._by_row: dict[str, list[Any]] = {}
        for name, value in values.items():
            value = plain(value)
            if is_list(value) and _is_by_row(name, value := list(value)):
                self._by_row[name] = rows.each(name, value)
            elif value is not None:
                self._shared[name] = _CONVERTERS[name](name, value)
        self.of_all = None if self._by_row or not rows else self._sorted(0)

    def of_row(self, row: int) -> RowSettings:
        return self.of_all or self._sorted(row)

    def _sorted(self, row: int) -> RowSettings:
        values = dict(self._shared)
        for name, column in self._by_row.items():
            if column[row] is not None:
                values[name] = _CONVERTERS[name](name, column[row])
        stop, n = values.pop("stop", ()), values.pop("n", None)
        schema, regex = values.pop("json_schema", None), values.pop("regex", None)
        if schema and regex:
            raise InputError("json_schema and regex are both given; give one of the two")
        stop_ids = frozenset(values.pop("stop_token_ids", ()))
        if (grammar := schema or regex) and (stop or stop_ids):
            name = "stop" if stop else "stop_token_ids"
            raise InputError(
                f"{name} is given with {grammar.setting}, and could cut the text before it is "
                f"valid; leave {name} out"
            )
        if values.get("temperature") == 0:
            # No filter removes the likeliest token. One out of range stays, to be refused.
            for name, most in (("top_k", MAX_COUNT), ("top_p", 1), ("min_p", 1)):
                if name in values and 0 <= values[name] <= most:
                    del values[name]
        return RowSettings(values, stop, n, grammar, stop_ids)

    def samples_of_row(self, row: int) -> int | None:
        """A row's `n`, even if the row is bad: its result keeps the shape that was asked for."""
        try:
            return (
                _as_samples("n", self._by_row["n"][row])
                if "n" in self._by_row
                else self._shared.get("n")
            )
        except InputError:
            return None


def _is_by_row(name: str, values: list[Any]) -> bool:
    if name in ("stop", "stop_token_ids", "allow"):  # One row's value is itself a list.
        return any(item is None or isinstance(item, Set) or is_list(plain(item)) for item in values)
    return True
