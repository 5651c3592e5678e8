"""Tells a corpus with a word in each row, whose words would be scored without their context."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from kvfork._batch.fields import has_unspaced_script
from kvfork.cli import terminal
from kvfork.cli.failures import CommandError
from kvfork.cli.options.batch import BatchOptions
from kvfork.cli.tables.rows import COLUMN, ID, Row, Table, folded
from kvfork.cli.text_files import can_reread

_MANY_ROWS = 10
_JUDGED_ROWS = 200
_LEAST_SHARE = 0.95  # A corpus may have a few such words as "New York".
_LONGEST_UNSPACED_WORD = 4
# A tab is none: a corpus whose name has no known suffix is read as lines, with all of their cells.
_GAP = re.compile(r"[^\S\t]")
_WORD_NAMES = ("word", "words", "token")


def watched(table: Table, options: BatchOptions, object_to: Callable[[], None]) -> Table:
    """Calls `object_to` for such a corpus: at once for a file, and on the way for a pipe."""
    # A column of that name beside others is sign enough.
    is_named = any(folded(name) in _WORD_NAMES for name in options.reading.text_columns)
    least = 2 if is_named and set(table.kept_names) - {ID, COLUMN} else _MANY_ROWS
    least *= table.texts_in_row
    alone: list[bool] = []

    def judge() -> None:
        if len(alone) >= least and sum(alone) >= _LEAST_SHARE * len(alone):
            object_to()

    def counted(row: Row) -> Row:
        if not row.problem and len(alone) < least:
            alone.append(_is_word_alone(row))
            judge()
        return row

    if not can_reread(options.file):  # Its writer may want each result before the next row.
        return replace(table, rows=map(counted, table.rows))
    # The run itself reports a fault of the file, after the rows before it.
    with terminal.silenced(), suppress(CommandError), options.open_table() as again:
        alone += (
            _is_word_alone(row) for row in islice(again.rows, _JUDGED_ROWS) if not row.problem
        )
    judge()
    return table


def describe(table: Table) -> str:
    return f"{table.name} has a word in each row, so none has the words before it as its context"


def _is_word_alone(row: Row) -> bool:
    text = row.fields.get("text")
    if row.fields.get("context") or not isinstance(text, str) or _GAP.search(text.strip()):
        return False
    return len(text) <= _LONGEST_UNSPACED_WORD or not has_unspaced_script(text)
