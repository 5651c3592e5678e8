"""Rows from a Parquet file, a batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow.parquet as pq

from kvfork.cli.failures import WrongCallError
from kvfork.cli.tables.binary_file import BinaryFile
from kvfork.cli.tables.columns import Columns
from kvfork.cli.tables.parquet.values import plain_type, plain_values
from kvfork.cli.tables.rows import ReadOptions, Schema, Table, quoted

_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20  # Without one, a column of a row group is read whole.


@contextmanager
def open_parquet(file: BinaryFile, schema: Schema, options: ReadOptions) -> Iterator[Table]:
    with opened(file) as source:
        fields = list(source.schema_arrow)
        columns = Columns(file, [field.name for field in fields], schema, options)
        for field in (fields[index] for index in columns.used):
            try:
                plain_type(field.type)
            except TypeError:
                raise WrongCallError(
                    f"{file.name}: the column {quoted(field.name)} holds {field.type}, which no "
                    f"result can; leave it out with --drop {field.name!r}, or store it as text"
                ) from None

        def cells(values: dict[str, Any]) -> list[Any]:
            return [values.get(field.name) for field in fields]

        found = records(file, source, [fields[index].name for index in columns.used])
        rows = (columns.row(line, cells(values)) for line, values in enumerate(found, start=1))
        kinds = {name: fields[index].type for name, index in columns.kept.items()}
        yield Table(file.name, "parquet", tuple(columns.kept), rows, kept_kinds=kinds)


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
