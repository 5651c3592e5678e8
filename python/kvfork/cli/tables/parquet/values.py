"""Between Arrow's columns and the values that JSON can spell, which rows and records hold."""

from collections.abc import Callable
from functools import partial, reduce
from types import GenericAlias, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import pyarrow as pa

from kvfork._batch.strict_json import to_json
from kvfork.cli.tables.rows import Kind


class _Wide:
    """The kind of a whole number that a float would round."""


_TYPES = {
    NoneType: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    _Wide: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    tuple[int, int]: pa.list_(pa.int64()),
    tuple[int, float]: pa.struct([("id", pa.int64()), ("logprob", pa.float64())]),
}
_WIDER = {frozenset([int, float]): float, frozenset([int, _Wide]): _Wide}


def plain_type(stored: pa.DataType) -> pa.DataType:
    """Dates and decimals become text. Raises TypeError for what JSON cannot hold, such as bytes."""
    types = pa.types
    if types.is_duration(stored):
        return pa.int64()
    if types.is_dictionary(stored):
        return plain_type(stored.value_type)
    if isinstance(stored, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        if not types.is_map(stored):
            return pa.list_(plain_type(stored.value_type))
    elif types.is_struct(stored):
        return pa.struct([(field.name, plain_type(field.type)) for field in stored])
    elif (
        types.is_temporal(stored)
        or types.is_decimal(stored)
        or stored in (pa.string(), pa.large_string(), pa.string_view())
    ):
        return pa.string()
    elif types.is_primitive(stored) or types.is_null(stored):
        return stored
    raise TypeError(stored)


def check_field(field: pa.Field) -> None:
    """Raises TypeError with what the column holds, if it would not pass through as that."""
    if (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
        raise TypeError("pandas' periods")  # January 2020 is stored as 600.
    plain_type(field.type)


def plain_values(column: pa.Array) -> list[Any]:
    return list(column.cast(plain_type(column.type)).to_pylist())


def arrow_type(kind: Kind) -> pa.DataType | None:
    """None for an annotation that says too little, so that the values must tell."""
    if isinstance(kind, pa.DataType):
        tests = (pa.types.is_timestamp, pa.types.is_date, pa.types.is_duration, pa.types.is_decimal)
        return kind if any(test(kind) for test in tests) else plain_type(kind)
    origin: object = get_origin(kind)
    parts = get_args(kind)
    if origin in (Union, UnionType):
        only, *others = (part for part in parts if part is not NoneType)
        return None if others else arrow_type(only)
    if origin is list:
        return None if (item := arrow_type(parts[0])) is None else pa.list_(item)
    return _TYPES.get(type(parts[0]) if origin is Literal else kind)


def arrow_column(values: list[Any], stored: pa.DataType) -> pa.Array:
    plain = plain_type(stored)
    return pa.array(map(_fitting(plain), values), plain).cast(stored)


def kind_of(value: Any) -> Kind:
    if isinstance(value, list):
        return list[reduce(common_kind, map(kind_of, value), NoneType)]  # type: ignore[misc]
    if type(value) is int and abs(value) > 2**53:
        return _Wide if abs(value) < 2**63 else str
    return str if isinstance(value, dict) else type(value)


def common_kind(one: Kind, other: Kind) -> Kind:
    """Text holds whatever nothing else does, as JSON."""
    if one == other or NoneType in (one, other):
        return other if one is NoneType else one
    if isinstance(one, GenericAlias) and isinstance(other, GenericAlias):  # Both are lists.
        return list[common_kind(*get_args(one), *get_args(other))]  # type: ignore[misc]
    return _WIDER.get(frozenset([one, other]), str)


def _fitting(plain: pa.DataType) -> Callable[[Any], Any]:
    if pa.types.is_list(plain):
        return partial(_as_list, _fitting(plain.value_type))
    if pa.types.is_struct(plain):
        return partial(_as_struct, plain.names)
    return _as_text if plain == pa.string() else lambda value: value


def _as_list(fit: Callable[[Any], Any], value: list[Any] | None) -> list[Any] | None:
    return None if value is None else list(map(fit, value))


def _as_struct(names: list[str], value: Any) -> Any:
    """A pair has come through JSON as a list."""
    return dict(zip(names, value, strict=True)) if isinstance(value, list) else value


def _as_text(value: Any) -> bytes | None:
    if value is None:
        return None
    # JSON can spell half of a surrogate pair, and UTF-8 cannot.
    return (value if isinstance(value, str) else to_json(value)).encode(errors="backslashreplace")
