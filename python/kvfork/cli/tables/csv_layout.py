"""Finds a table's header, which is the line that names the text's column, and so its separator."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from kvfork._files.remarks import Remarks
from kvfork.cli.failures import WrongCallError
from kvfork.cli.limits import HEAD_CHARACTERS, HEAD_LINES
from kvfork.cli.tables.csv_records import NO_SEPARATOR, CsvRecord, csv_records
from kvfork.cli.tables.rows import ReadOptions, Schema, folded
from kvfork.cli.text_files import Line

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # Up to the last column that has a name; the others have "".
    line: int  # Where the table starts.
    has_header: bool = True
    padded: bool = False  # Spaces follow each separator, and belong to no cell.
    aligned: bool = False  # They precede it too.

    def is_repeated_by(self, cells: Sequence[str]) -> bool:
        names = list(map(str.strip, cells[: len(self.names)]))
        return self.has_header and len(names) > 1 and names == self.names


def take_head(lines: Iterator[Line]) -> list[Line]:
    """The lines among which a header is looked for."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line.text)
        if len(head) == HEAD_LINES or size > HEAD_CHARACTERS:
            break
    return head


def named_header(
    head: Sequence[Line], names: Collection[str], given: str | None = None
) -> Layout | None:
    """The widest record that has one of `names`, with nothing above it but a title."""
    head, separators = _after_hint(head, given)
    found = []
    for separator in separators:
        records = list(csv_records(head, separator, padded=True))
        for index, record in enumerate(records):
            if _has_name(record, names) and _is_title(records[:index], record):
                found.append((record, separator, _share_as_wide(record, records[index + 1 :])))
    # A title may be the word "Text", and a row may mention it: the rows below tell which it is.
    first = min((record.line for record, _, _ in found), default=0)
    found.sort(key=lambda each: (-_width(each[0]), -len(each[0].cells), each[0].line))
    for record, separator, share in found:
        if record.line == first or share >= 0.5:
            return _under(record, separator)
    return None


def starts_with_header(head: Sequence[Line], names: Collection[str]) -> bool:
    """For a file that could be prose, where a sentence may mention one of `names`."""
    layout = named_header(head, names)
    if layout and len(layout.names) == 1:
        return layout.line == head[0].number
    return bool(layout and not layout.padded and all(len(n.split()) <= 3 for n in layout.names))


def even_separator(head: Sequence[Line], separators: str = _SEPARATORS) -> str:
    """The one that splits the first record, and most of the others into as many cells."""
    shares = {NO_SEPARATOR: 0.5}
    for separator in separators:
        records = [record for record in csv_records(head, separator) if record.filled]
        if records and len(records[0].cells) > 1:
            splits_all = all(len(record.cells) > 1 for record in records)
            shares[separator] = _share_as_wide(records[0], records) + splits_all
    return max(shares, key=shares.__getitem__)


def check_header_line(file: Remarks, head: Sequence[Line], options: ReadOptions) -> None:
    if (start := options.header_line) and (not head or head[0].number != start):
        raise WrongCallError(f"--header-line {start}: {file.name} has nothing on that line")


def find_layout(
    file: Remarks, head: Sequence[Line], schema: Schema, options: ReadOptions
) -> Layout:
    """`head` starts at the table's first line, or at the header if the user has given its line."""
    chosen = options.columns.get(schema.text)
    names = [folded(chosen)] if chosen else schema.text_names
    layout = named_header(head, names, options.separator)
    head, separators = _after_hint(head, options.separator)
    if layout and options.header_line in (None, layout.line):
        if layout.line > head[0].number:
            file.note(f"the header is on line {layout.line}; the lines above it are skipped")
        return layout

    if options.header_line is None:
        for record in chain(*(csv_records(head, each, padded=True) for each in separators)):
            if _has_name(record, names):
                raise WrongCallError(
                    f"{file.name}: line {record.line} may be the header or a row; give the "
                    "header's line with --header-line (0 for none)"
                )
    separator = options.separator or even_separator(head, separators)
    if options.header_line is None and _may_have_title(head, separator, separators):
        raise WrongCallError(
            f"{file.name}: line {head[0].number} may be a title; name the text's column with "
            "--text-column, or give the header's line with --header-line (0 for none)"
        )
    return _unnamed(file, head, separator, options)


def _may_have_title(head: Sequence[Line], separator: str, separators: str) -> bool:
    """One cell, and below it a full table. Prose has a space after its commas."""
    first, *rest = csv_records(head, separator)
    below = [line for line in head if rest and line.number >= rest[0].line]
    records = [
        each for each in csv_records(below, even_separator(below, separators)) if each.filled
    ]
    is_table = len(records) > 1 and all(each.filled > 1 for each in records)
    return first.filled == 1 and is_table and not records[0].cells[1].startswith(" ")


def _unnamed(file: Remarks, head: Sequence[Line], separator: str, options: ReadOptions) -> Layout:
    """No line names the text, so it is in the only column, or a flag gives its number."""
    records = list(csv_records(head, separator))
    first = next((record for record in records if record.filled or record.problem), records[0])
    filled = {n for record in records for n, cell in enumerate(record.cells, 1) if cell.strip()}
    width = max((n for n in filled if n <= len(first.cells)), default=1)
    is_header = options.header_line != 0 and first.filled > 0
    if is_header and width == 1 and options.header_line is None:
        is_header = len(first.cells[0].split()) == 1  # A name that we do not know is one word.
        role = "the header" if is_header else "a row"
        file.note(
            f"line {first.line} is read as {role} (--header-line names the header; 0 is none)"
        )
    if is_header:
        return _under(first, separator)
    return Layout(separator, [str(n + 1) for n in range(width)], first.line, has_header=False)


def _after_hint(head: Sequence[Line], given: str | None) -> tuple[Sequence[Line], str]:
    """The table's own lines, and the separators that it may have. Excel reads a line sep=; too."""
    hint = len(head) > 1 and re.fullmatch(r'sep=([^"\n])\n', head[0].text)
    return (head[1:], given or hint[1]) if hint else (head, given or _SEPARATORS)


def _width(record: CsvRecord) -> int:
    """pandas and R leave the name of their first column empty."""
    return record.filled + (record.filled > 1 and not record.cells[0].strip())


def _has_name(record: CsvRecord, names: Collection[str]) -> bool:
    return any(folded(cell) in names for cell in record.cells)


def _is_title(above: Sequence[CsvRecord], header: CsvRecord) -> bool:
    """A title is narrower than the header, or a comment, or one cell set off by an empty line."""
    width = header.filled
    wide = [each for each in above if each.filled >= width and not each.cells[0].startswith("#")]
    return not wide or (len(wide) == wide[0].filled == 1 and not above[-1].filled)


def _share_as_wide(first: CsvRecord, records: Sequence[CsvRecord]) -> float:
    widths = [len(record.cells) for record in records if record.filled]
    return widths.count(len(first.cells)) / len(widths) if widths else 0


def _under(header: CsvRecord, separator: str) -> Layout:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    if len(header.cells) == 1:
        return Layout(NO_SEPARATOR, names, header.line)
    # A space beside a text matters to a model, so it goes only if the header has such spaces too.
    typed = re.sub(r'"[^"]*"', "name", header.typed).strip().strip(separator)
    gaps = max(typed.count(separator), 1)
    padded, aligned = (typed.count(gap) >= gaps for gap in (f"{separator} ", f" {separator} "))
    return Layout(separator, names, header.line, True, padded, aligned)
