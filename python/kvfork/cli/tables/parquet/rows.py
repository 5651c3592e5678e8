"""Rows from a Parquet file, a batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kvfork.cli.failures import WrongCallError
from kvfork.cli.tables.binary_file import BinaryFile
from kvfork.cli.tables.columns import Columns
from kvfork.cli.tables.parquet.values import check_field, plain_values
from kvfork.cli.tables.rows import ReadOptions, Schema, Table, folded, quoted

_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20  # Without one, a column of a row group is read whole.


@contextmanager
def open_parquet(file: BinaryFile, schema: Schema, options: ReadOptions) -> Iterator[Table]:
    with opened(file) as source:
        counted = _named_ranges(file, source)
        fields = [*source.schema_arrow, *(pa.field(name, pa.int64()) for name in counted)]
        columns = Columns(file, [field.name for field in fields], schema, options)
        for field in (fields[index] for index in columns.used):
            try:
                check_field(field)
            except TypeError as held:
                raise WrongCallError(
                    f"{file.name}: the column {quoted(field.name)} holds {held}, which no "
                    f"result can; leave it out with --drop {field.name!r}, or store it as text"
                ) from None

        def cells(line: int, values: dict[str, Any]) -> list[Any]:
            values |= {name: numbers[line - 1] for name, numbers in counted.items()}
            return [values.get(field.name) for field in fields]

        used = (fields[index].name for index in columns.used)
        found = records(file, source, [name for name in used if name not in counted])
        rows = (columns.row(line, cells(line, each)) for line, each in enumerate(found, start=1))
        kinds = {name: fields[index].type for name, index in columns.kept.items()}
        yield Table(file.name, "parquet", tuple(columns.kept), rows, kept_kinds=kinds)


def _named_ranges(file: BinaryFile, source: pq.ParquetFile) -> dict[str, range]:
    """pandas writes no column for an index of evenly spaced numbers, such as items 1 to 40."""
    with file.reading():
        ranges = {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in (source.schema_arrow.pandas_metadata or {}).get("index_columns", ())
            if isinstance(index, dict) and index["name"] is not None
        }
    taken = set(map(folded, source.schema_arrow.names))
    return {
        name: numbers
        for name, numbers in ranges.items()
        # Another program may have removed rows, and kept the description.
        if len(numbers) == source.metadata.num_rows and folded(name) not in taken
    }


def opened(file: BinaryFile) -> pq.ParquetFile:
    with file.reading():
        return pq.ParquetFile(file.name, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def records(
    file: BinaryFile, source: pq.ParquetFile, names: Sequence[str]
) -> Iterator[dict[str, Any]]:
    with file.reading():
        for batch in source.iter_batches(_BATCH_ROWS, columns=list(names), use_threads=False):
            for values in zip(*(plain_values(batch[name]) for name in names), strict=True):
                yield dict(zip(names, values, strict=True))
