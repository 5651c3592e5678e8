"""Between tabs, a spreadsheet quotes cells as in CSV, while other programs write them as typed."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, tee

from kvfork.cli import terminal
from kvfork.cli.limits import HEAD_LINES
from kvfork.cli.tables.csv_layout import Layout
from kvfork.cli.tables.csv_records import NO_SEPARATOR, CsvRecord, csv_records
from kvfork.cli.text_files import Line, TextFile, can_reread, open_text

_OPENS_CELL = re.compile(r'(^|\t) *"')
_QUOTED = re.compile(r'(?<![^\t]) *(?:"[^"]*")+(?=\t|$)')
# Excel quotes a comma here too, and some programs a leading space.
_NEEDLESSLY_QUOTED = re.compile(r'(^|\t) *"(?! )[^"\t\n,;]+"(\t|$)')

_KEPT = "its quotes stay in the text, as they are not a spreadsheet's (--quotes takes them off)"
_TAKEN_OFF = "the quotes around its cells are taken off (--no-quotes keeps them in the text)"


def applies(file: TextFile, layout: Layout) -> bool:
    is_tsv = file.path.lower().endswith((".tsv", ".tab"))
    return layout.separator == "\t" or (is_tsv and layout.separator == NO_SEPARATOR)


def records(
    file: TextFile, lines: Iterator[Line], layout: Layout, encoding: str | None
) -> Iterator[CsvRecord]:
    """Cells are as typed, unless the file is quoted throughout. A pipe is judged by its start."""
    if can_reread(file.path):
        with terminal.silenced(), open_text(file.path, encoding) as again:
            quotes = _is_quoted_throughout(islice(again, layout.line - 1, None), layout, None)
    else:
        lines, ahead = tee(lines)
        quotes = _is_quoted_throughout(ahead, layout, HEAD_LINES)

    def noted(record: CsvRecord) -> CsvRecord:
        if not quotes and _OPENS_CELL.search(record.typed):
            file.note(_TAKEN_OFF if quotes is None else _KEPT)
        return record

    return map(noted, csv_records(lines, layout.separator, layout.padded, quotes is not False))


def _is_quoted_throughout(lines: Iterable[Line], layout: Layout, most: int | None) -> bool | None:
    """None if the quotes may have been typed, though they look like a spreadsheet's."""
    rows = quoted = needless = 0
    is_proven = False
    for record in islice(csv_records(lines, "\t", padded=True), most):
        is_header = layout.has_header and record.line == layout.line
        if is_header and _NEEDLESSLY_QUOTED.search(record.typed):
            return True  # As R and PowerShell write it.
        if '"' in _QUOTED.sub("", record.typed):
            return False
        if record.filled and not is_header:
            is_proven |= any('"' in cell for cell in record.cells)  # Nobody doubles one by hand.
            rows += record.filled >= len(layout.names) or '"' in record.typed
            quoted += '"' in record.typed
            needless += bool(_NEEDLESSLY_QUOTED.search(record.typed))
    return is_proven or (None if not needless or quoted == rows > 1 else False)
