"""Rows in and results out, for every command that works through a file.

A command describes its rows with a `Schema`, reads them with `open_table`, and gives each row's
results to the writer that `open_writer` makes for a `Destination`.
"""

from kvfork.cli.tables.formats import ERROR
from kvfork.cli.tables.lists import read_list
from kvfork.cli.tables.reader import FORMATS, count_rows, open_table
from kvfork.cli.tables.resume import Keys
from kvfork.cli.tables.rows import ReadOptions, Row, Schema, Table, folded
from kvfork.cli.tables.writer import Destination, ResultWriter, open_writer, output_columns

__all__ = [
    "ERROR",
    "FORMATS",
    "Destination",
    "Keys",
    "ReadOptions",
    "ResultWriter",
    "Row",
    "Schema",
    "Table",
    "count_rows",
    "folded",
    "open_table",
    "open_writer",
    "output_columns",
    "read_list",
]
