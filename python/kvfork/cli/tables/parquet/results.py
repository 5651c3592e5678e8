"""A Parquet file of results, made from their JSON Lines, and those lines made from it again."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import NoneType
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from kvfork.cli.failures import CommandError
from kvfork.cli.tables import resume
from kvfork.cli.tables.binary_file import BinaryFile
from kvfork.cli.tables.formats import JsonLines
from kvfork.cli.tables.parquet.rows import opened, records
from kvfork.cli.tables.parquet.values import arrow_column, arrow_type, common_kind, kind_of
from kvfork.cli.tables.rows import Kind

_GROUP_BYTES = 1 << 20  # Of JSON, for each row group. Memory follows this.
_NUMERAL = re.compile(r"-?[0-9]{1,19}(\.[0-9]+)?(e-[0-9]+)?")
# Marks a column of floats in which 7.0 was typed as 7.
_NO_POINT = {b"kvfork.whole_numbers": b"no point"}


def write_parquet(
    lines: IO[bytes], target: IO[bytes], kinds: Mapping[str, Kind], numerals: Collection[str]
) -> None:
    """The columns in `numerals` came as text, and become numbers if that loses nothing."""
    types = {name: arrow_type(kind) for name, kind in kinds.items()}
    # A file has one schema, which its last row may decide.
    found: dict[str, Kind] = {name: NoneType for name in types if types[name] is None}
    has_integers = set()
    for group in _groups(lines) if found else ():
        for name in found:
            for kind in dict.fromkeys(map(kind_of, _column(group, name, name in numerals))):
                found[name] = common_kind(found[name], kind)
                if kind is int:
                    has_integers.add(name)
    types |= {name: arrow_type(kind) for name, kind in found.items()}
    numbers = {name for name in numerals if found.get(name, str) not in (str, NoneType)}
    marked = {name for name in numbers & has_integers if found[name] is float}
    schema = pa.schema(
        pa.field(name, stored, metadata=_NO_POINT if name in marked else None)
        for name, stored in types.items()
    )

    with pq.ParquetWriter(target, schema) as writer:
        for group in _groups(lines):
            columns = [
                arrow_column(_column(group, field.name, field.name in numbers), field.type)
                for field in schema
            ]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def write_lines(path: Path, target: IO[bytes], names: list[str], numerals: Collection[str]) -> None:
    """The columns in `numerals` go back to text, which a later row may force on them."""
    file, form = BinaryFile(str(path), "Parquet"), JsonLines(names)
    with opened(file) as source:
        if source.schema_arrow.names != names:
            raise CommandError(f"cannot resume {path}, which has other columns; {resume.WAY_OUT}")
        marked = {field.name for field in source.schema_arrow if field.metadata == _NO_POINT}
        for record in records(file, source, names):
            record |= {name: _as_typed(record[name], name in marked) for name in numerals}
            target.write(form.encode(record))


def column_names(path: Path) -> list[str]:
    with opened(BinaryFile(str(path), "Parquet")) as source:
        return list(source.schema_arrow.names)


def _groups(lines: IO[bytes]) -> Iterator[list[dict[str, Any]]]:
    lines.seek(0)
    while group := lines.readlines(_GROUP_BYTES):
        yield list(map(json.loads, group))


def _column(group: list[dict[str, Any]], name: str, as_numbers: bool) -> list[Any]:
    values = [record.get(name) for record in group]
    return list(map(_number_if_exact, values)) if as_numbers else values


def _as_typed(value: str | float | None, has_no_point: bool) -> str:
    cell = "" if value is None else str(value)
    return cell.removesuffix(".0") if has_no_point else cell


def _number_if_exact(cell: Any) -> Any:
    """7 and 350.5 are spelled again as they were typed, and 01, 1e3 and 1.10 are not."""
    if not (isinstance(cell, str) and _NUMERAL.fullmatch(cell)):
        return None if cell == "" else cell
    number = int(cell) if cell.lstrip("-").isdigit() else float(cell)
    return number if repr(number) == cell else cell
