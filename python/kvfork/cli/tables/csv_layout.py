"""Works out a table's separator and header from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kvfork.cli import terminal
from kvfork.cli.failures import WrongCallError
from kvfork.cli.tables.csv_records import NO_SEPARATOR, Record, records
from kvfork.cli.tables.rows import ReadOptions, folded
from kvfork.cli.text_files import Line

HEAD_LINES = 50

_SEPARATORS = (",", ";", "\t", "|")
_EXCEL_HINT = re.compile(r'sep=([^"\n])\n?')


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # Up to the last column that has a name; the others have "".
    header_line: int  # 0 when there is none.
    padded: bool = False


def has_header(head: Sequence[Line], text_names: Collection[str]) -> bool:
    """Whether a file that could be prose starts like a table with a column of text."""
    layout = _by_name(head, _SEPARATORS, text_names)
    if layout is None:
        return False
    if len(layout.names) == 1:
        return layout.header_line == head[0].number
    return all(len(name.split()) <= 3 for name in layout.names) and not layout.padded


def find_layout(
    name: str, head: Sequence[Line], text_names: Collection[str], options: ReadOptions
) -> Layout:
    """`head` starts at the table's first line, or at the header if the user has given its line."""
    separators: Sequence[str] = _SEPARATORS
    if hint := _EXCEL_HINT.fullmatch(head[0].text):
        separators, head = [hint[1]], head[1:]
    if options.separator:
        separators = [options.separator]

    if options.header_line:
        layouts = (
            _under(head, each, next(records(head, each, padded=True))) for each in separators
        )
        return _by_name(head[:1], separators, text_names) or max(layouts, key=_width)
    if options.header_line is None and (layout := _by_name(head, separators, text_names)):
        if layout.header_line > head[0].number:
            terminal.note(
                f"{name}: the header is on line {layout.header_line}; "
                "the lines above it are skipped"
            )
        return layout

    separator, width = _by_shape(head, separators)
    headless = Layout(separator, [str(number + 1) for number in range(width)], header_line=0)
    first = next((each for each in records(head, separator) if each.filled >= width), None)
    if options.header_line == 0 or first is None:
        return headless
    _refuse_buried_header(name, head, separators, text_names)
    layout = _under(head, separator, first)
    if width > 1:
        return layout
    # One column, under a name that we do not know or under none. A name is a single word.
    if len(layout.names[-1].split()) > 1:
        terminal.note(f"{name}: line {first.line} is read as a row (--header-line skips a header)")
        return Layout(separator, headless.names, header_line=0)
    terminal.note(f"{name}: line {first.line} is read as the header (--header-line 0 runs it)")
    return layout


def _by_name(
    head: Sequence[Line], separators: Sequence[str], text_names: Collection[str]
) -> Layout | None:
    """The widest header that names the text, with nothing above it but titles."""
    found = []
    for separator in separators:
        parsed = list(records(head, separator, padded=True))
        for index, record in enumerate(parsed):
            if _names_text(record, text_names) and _are_titles(parsed[:index], record):
                found.append((record.filled, len(record.cells), _under(head, separator, record)))
    return max(found, key=lambda each: each[:2])[2] if found else None


def _by_shape(head: Sequence[Line], separators: Sequence[str]) -> tuple[str, int]:
    """The separator that gives most records one width, the first among them, and that width."""
    best = (0, 1, NO_SEPARATOR)
    for separator in separators:
        parsed = [record for record in records(head, separator) if record.filled]
        if not parsed or (len(parsed[0].cells) == 1 and len(separators) > 1):
            continue
        width, count = Counter(record.filled for record in parsed).most_common(1)[0]
        if 2 * count > len(parsed) or all(len(record.cells) > 1 for record in parsed):
            best = max(best, (count, max(width, parsed[0].filled), separator))
    return best[2], best[1]


def _refuse_buried_header(
    name: str, head: Sequence[Line], separators: Sequence[str], text_names: Collection[str]
) -> None:
    for separator in separators:
        for record in records(head, separator, padded=True):
            if _names_text(record, text_names):
                raise WrongCallError(
                    f"{name}: line {record.line} may be the header or a row. Give the header's "
                    "line with --header-line (0 for none), and the text's column with --text-column"
                )


def _names_text(record: Record, text_names: Collection[str]) -> bool:
    return any(folded(cell) in text_names for cell in record.cells)


def _are_titles(above: Sequence[Record], header: Record) -> bool:
    """Titles are narrower than the header, or comments, or one line set off by an empty one."""
    wide = [
        record
        for record in above
        if record.filled >= header.filled and not record.cells[0].startswith("#")
    ]
    return not wide or (len(wide) == 1 and wide[0].filled == 1 and not above[-1].filled)


def _under(head: Sequence[Line], separator: str, header: Record) -> Layout:
    """The layout of a table with this header."""
    names = [cell.strip() for cell in header.cells]
    while names and not names[-1]:
        names.pop()
    if len(header.cells) == 1:
        return Layout(NO_SEPARATOR, names, header.line)
    # A space that starts a text matters to a model, so it goes only if the header has one too.
    typed = next(line.text for line in head if line.number == header.line)
    padded = typed.count(separator + " ") >= max(len(names) - 1, 1)
    return Layout(separator, names, header.line, padded)


def _width(layout: Layout) -> tuple[int, bool]:
    return len(layout.names), layout.separator != NO_SEPARATOR
