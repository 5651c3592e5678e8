"""A Parquet file of results, made from their JSON Lines, and those lines made from it again."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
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

_NUMERAL = re.compile(r"-?[0-9]{1,19}(\.[0-9]+)?(e-[0-9]+)?")


def write_parquet(
    groups: Callable[[], Iterator[list[dict[str, Any]]]],
    target: IO[bytes],
    kinds: Mapping[str, Kind],
    numerals: Collection[str],
) -> None:
    """The columns in `numerals` came as text, and become numbers if that loses nothing."""
    types = {name: arrow_type(kind) for name, kind in kinds.items()}
    # A file has one schema, which its last row may decide.
    found: dict[str, Kind] = {name: NoneType for name in types if types[name] is None}
    for group in groups() if found else ():
        for name in found:
            for kind in dict.fromkeys(map(kind_of, _column(group, name, name in numerals))):
                found[name] = common_kind(found[name], kind)
    types |= {name: arrow_type(kind) for name, kind in found.items()}
    numbers = {name for name in numerals if found.get(name, str) not in (str, NoneType)}
    schema = pa.schema(types)

    with pq.ParquetWriter(target, schema) as writer:
        for group in groups():
            columns = [
                arrow_column(_column(group, field.name, field.name in numbers), field.type)
                for field in schema
            ]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def write_lines(path: Path, target: IO[bytes], names: list[str]) -> None:
    file, form = BinaryFile(str(path), "Parquet"), JsonLines(names)
    with opened(file) as source:
        if source.schema_arrow.names != names:
            raise CommandError(f"cannot resume {path}, which has other columns; {resume.WAY_OUT}")
        target.writelines(map(form.encode, records(file, source, names)))


def column_names(path: Path) -> list[str]:
    with opened(BinaryFile(str(path), "Parquet")) as source:
        return list(source.schema_arrow.names)


def _column(group: list[dict[str, Any]], name: str, as_numbers: bool) -> list[Any]:
    values = [record.get(name) for record in group]
    return list(map(_number_if_exact, values)) if as_numbers else values


def _number_if_exact(cell: Any) -> Any:
    """7 and 350.5 are spelled again as they were typed, and 01, 1e3 and 1.10 are not."""
    if not (isinstance(cell, str) and _NUMERAL.fullmatch(cell)):
        return None if cell == "" else cell
    number = int(cell) if cell.lstrip("-").isdigit() else float(cell)
    return number if repr(number) == cell else cell
