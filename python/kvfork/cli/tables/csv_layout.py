"""Works out a table's separator and header from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter, itemgetter

from kvfork.cli import terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.limits import HEAD_CHARACTERS, HEAD_LINES, MAX_COLUMNS
from kvfork.cli.tables.csv_records import NO_SEPARATOR, CsvRecord, csv_records
from kvfork.cli.tables.rows import ReadOptions, folded
from kvfork.cli.text_files import Line

_SEPARATORS = (",", ";", "\t", "|")
_EXCEL_HINT = re.compile(r'sep=([^"\n])\n?')
_QUOTED = re.compile(r'"[^"]*"')


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # Up to the last column that has a name; the others have "".
    header_line: int  # 0 when there is none.
    padded: bool = False  # Spaces follow each separator, and belong to no cell.
    aligned: bool = False  # They precede it too.


def take_head(lines: Iterator[Line]) -> list[Line]:
    """The lines among which a header is looked for."""
    head: list[Line] = []
    size = 0
    for line in lines:
        head.append(line)
        size += len(line.text)
        if len(head) == HEAD_LINES or size > HEAD_CHARACTERS:
            break
    return head


def named_header(head: Sequence[Line], text_names: Collection[str]) -> Layout | None:
    """The layout under a line that names the text's column, if there is such a line."""
    return _by_name(*_after_hint(head), text_names)


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise CommandError(
            f"{name} has {columns:,} columns, and a table may have {MAX_COLUMNS:,}: "
            "put each row on a line of its own, or leave some columns out"
        )


def count_columns(head: Sequence[Line]) -> int:
    return _by_shape(head, _SEPARATORS)[1]


def has_header(head: Sequence[Line], text_names: Collection[str]) -> bool:
    """Whether a file that could be prose starts like a table with a column of text."""
    layout = named_header(head, text_names)
    if layout is None:
        return False
    if len(layout.names) == 1:
        return layout.header_line == head[0].number
    return all(len(name.split()) <= 3 for name in layout.names) and not layout.padded


def find_layout(
    name: str, head: Sequence[Line], text_names: Collection[str], options: ReadOptions
) -> Layout:
    """`head` starts at the table's first line, or at the header if the user has given its line."""
    head, separators = _after_hint(head)
    if options.separator:
        separators = [options.separator]

    if options.header_line:
        return _under_first_line(name, head, separators, text_names)
    if options.header_line is None and (layout := _by_name(head, separators, text_names)):
        if layout.header_line > head[0].number:
            terminal.note(
                f"{name}: the header is on line {layout.header_line}; "
                "the lines above it are skipped"
            )
        return layout

    separator, width = _by_shape(head, separators)
    check_width(name, width)
    headless = Layout(separator, [str(number + 1) for number in range(width)], header_line=0)
    if options.header_line == 0:
        return headless
    _refuse_buried_header(name, head, separators, text_names)
    parsed = csv_records(head, separator)
    first = next((each for each in parsed if each.filled >= width or each.problem), None)
    if first is None or first.problem:
        return headless
    layout = _under(head, separator, first)
    if width > 1:
        return layout
    # One column, under a name that we do not know or under none. A name is a single word.
    if len(layout.names[-1].split()) > 1:
        terminal.note(f"{name}: line {first.line} is read as a row (--header-line skips a header)")
        return Layout(separator, headless.names, header_line=0)
    terminal.note(f"{name}: line {first.line} is read as the header (--header-line 0 runs it)")
    return layout


def _after_hint(head: Sequence[Line]) -> tuple[Sequence[Line], Sequence[str]]:
    """The table's own lines, and the separators that it may have."""
    hint = _EXCEL_HINT.fullmatch(head[0].text) if head else None
    return (head[1:], [hint[1]]) if hint else (head, _SEPARATORS)


def _under_first_line(
    name: str, head: Sequence[Line], separators: Sequence[str], text_names: Collection[str]
) -> Layout:
    found = [
        ((_names_text(header, text_names), header.filled, len(header.cells)), separator, header)
        for separator in separators
        for header in islice(csv_records(head, separator, padded=True), 1)
        if header.cells
    ]
    if not found:
        raise WrongCallError(f"--header-line: that line of {name} is not valid CSV")
    return _under(head, *max(found, key=itemgetter(0))[1:])


def _by_name(
    head: Sequence[Line], separators: Sequence[str], text_names: Collection[str]
) -> Layout | None:
    """The first header that names the text, with nothing above it but titles.

    A later, wider one wins if the records below bear it out: the first was a title then.
    """
    found = []
    for separator in separators:
        parsed = list(csv_records(head, separator, padded=True))
        for index, record in enumerate(parsed):
            if _names_text(record, text_names) and _are_titles(parsed[:index], record):
                widths = [len(each.cells) for each in parsed[index + 1 :] if each.filled]
                found.append((record, _under(head, separator, record), widths))
    if not found:
        return None
    found.sort(key=lambda each: (-each[0].filled, -len(each[0].cells), each[0].line))
    first = min((record for record, _, _ in found), key=attrgetter("line"))
    return next(
        layout
        for record, layout, widths in found
        if record is first or _bear_out(widths, layout, first)
    )


def _bear_out(widths: Sequence[int], layout: Layout, title: CsvRecord) -> bool:
    """Some rows may be short. A header with spaces needs more proof, as it may be a sentence."""
    wider = sum(width > title.filled for width in widths)
    return 2 * wider >= len(widths) > 0 if layout.padded else wider > 0 or not widths


def _by_shape(head: Sequence[Line], separators: Sequence[str]) -> tuple[str, int]:
    """The separator that gives most records one width, the first among them, and that width."""
    best = (0, 1, NO_SEPARATOR)
    for separator in separators:
        parsed = [record for record in csv_records(head, separator) if record.filled]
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
        for record in csv_records(head, separator, padded=True):
            if _names_text(record, text_names):
                raise WrongCallError(
                    f"{name}: line {record.line} may be the header or a row. Give the header's "
                    "line with --header-line (0 for none), and the text's column with --text-column"
                )


def _names_text(record: CsvRecord, text_names: Collection[str]) -> bool:
    return any(folded(cell) in text_names for cell in record.cells[:MAX_COLUMNS])


def _are_titles(above: Sequence[CsvRecord], header: CsvRecord) -> bool:
    """Titles are narrower than the header, or comments, or one line set off by an empty one."""
    wide = [
        record
        for record in above
        if record.filled >= header.filled and not record.cells[0].startswith("#")
    ]
    return not wide or (len(wide) == 1 and wide[0].filled == 1 and not above[-1].filled)


def _under(head: Sequence[Line], separator: str, header: CsvRecord) -> Layout:
    """The layout of a table with this header."""
    names = [cell.strip() for cell in header.cells]
    while names and not names[-1]:
        names.pop()
    if len(header.cells) == 1:
        return Layout(NO_SEPARATOR, names, header.line)
    # A space beside a text matters to a model, so it goes only if the header has such spaces too.
    last = header.line + "".join(header.cells).count("\n")
    typed = "".join(line.text for line in head if header.line <= line.number <= last)
    typed = _QUOTED.sub("name", typed).strip().strip(separator)
    gaps = max(typed.count(separator), 1)
    padded, aligned = (typed.count(gap) >= gaps for gap in (f"{separator} ", f" {separator} "))
    return Layout(separator, names, header.line, padded, aligned)
