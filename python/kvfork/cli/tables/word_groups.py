"""Gathers the rows of a corpus that has a word in each, so that each group of them is one text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

from kvfork._batch.strict_json import to_json
from kvfork.cli import terminal
from kvfork.cli.failures import WrongCallError
from kvfork.cli.tables.rows import ID, ReadOptions, Row, Schema, Table, folded, quoted

WORDS = "words"  # The field that a group has in place of a text.

_LEAST_REPEATED_WORDS = 8


def word_reading(schema: Schema, options: ReadOptions) -> tuple[Schema, ReadOptions]:
    """For the rows themselves, whose words and groups pass through."""
    own = (str(options.word_column), *options.group_by)
    for name in options.drop:
        if folded(name) in map(folded, own):
            raise WrongCallError(f"--drop {name}: a word's own column and its group's always stay")
    columns = {**options.columns, schema.text: own[0]}
    options = replace(options, columns=columns, text_columns=own[:1], keep=(*own, *options.keep))
    return replace(schema, needs_text=False), options


def grouped(table: Table, schema: Schema, options: ReadOptions) -> Table:
    names = {folded(name): name for name in table.kept_names}
    word, *group_by = (
        names.get(folded(name), name) for name in (str(options.word_column), *options.group_by)
    )
    return replace(
        table,
        rows=_groups(table, schema.text, word, group_by),
        kept_kinds={word: str, **table.kept_kinds},
        noun="group",
    )


def _groups(table: Table, field: str, word: str, group_by: Sequence[str]) -> Iterator[Row]:
    """Only neighbours are joined: a value that comes back may as well be another text's."""
    first_lines: dict[tuple[str, ...], int] = {}
    stray: Row | None = None  # The row before, if it is not known whose word it is.
    warned = warned_of_space = False

    def label(row: Row) -> tuple[str, ...]:
        return tuple(_spelled(row.kept.get(name)) for name in group_by)

    for values, run in groupby(table.rows, label):
        members = list(run)
        first, unplaced = members[0], not all(values)
        named = zip(group_by, values, strict=True)
        group = ", ".join(f"{name} {quoted(value)}" for name, value in named) or "the file"
        faults = ((row.line, _fault(row, first, field, word)) for row in members)
        line, problem = next((each for each in faults if each[1]), (first.line, None))
        if unplaced:
            empty = quoted(group_by[values.index("")])
            line, problem = first.line, first.problem or f"the row has no {empty}; fill each in"
        elif problem:
            problem += f"; so no word of {group} is scored"
        elif stray:
            problem = f"line {stray.line} has failed, and may hold an earlier word of {group}"
        elif values in first_lines:
            problem = (
                f"{group} began on line {first_lines[values]}, and comes back after other rows; "
                "sort the rows by their group, or add a --group-by that tells the two apart"
            )
        first_lines.setdefault(values, first.line)
        stray = members[-1] if unplaced or all(row.is_shifted for row in members) else None
        words = [row.fields.get(field) for row in members]
        if not (problem or warned) and (warned := _repeats_itself(words)):
            terminal.warn(
                f"{table.name}, line {line}: {group} repeats its words, and is scored so; if each "
                "word has a row for each reader, give a file that has it once"
            )
        if not (problem or warned_of_space) and (spaced := _oddly_spaced(members, field)):
            warned_of_space = True
            terminal.warn(
                f"{table.name}, line {spaced.line}: this word has a stray space before it, which "
                "changes its figures; if that is not meant, trim its cell and the one above"
            )
        fields = {**_settings(first, field), WORDS: words}
        yield Row(line, fields, {ID: group}, problem, tuple(row.kept for row in members))


def _fault(row: Row, first: Row, field: str, word: str) -> str | None:
    if row.problem:
        return row.problem
    value = row.fields.get(field, "")
    if not isinstance(value, str):
        return f"{quoted(word)} must be a string, not {value!r:.40}"
    if not value.strip():
        # pandas and R read the words null and NA as missing, and the rest would lack that context.
        return f"{quoted(word)} is empty: put its word back, or remove the row"
    for name, setting in _settings(row, field).items():
        if setting != first.fields.get(name):
            return f"its {name} is not that of line {first.line}, and a group has only one"
    return None


def _repeats_itself(words: Sequence[Any]) -> bool:
    """Readers' rows come word by word, or as whole copies of the text."""
    steps = {(one, other) for one, other in pairwise(words) if one != other}
    return len(words) >= _LEAST_REPEATED_WORDS and 2 * len(steps) <= len(words)


def _oddly_spaced(members: Sequence[Row], field: str) -> Row | None:
    """Spaces at a cell's edge cannot be seen. One between two words does no harm."""
    gap = "" if members[0].fields.get("context") else " "  # A text starts with none.
    for row in members:
        word = row.fields[field]
        if gap + word.removesuffix(word.lstrip()) not in ("", " "):
            return row
        gap = word.removeprefix(word.rstrip())
    return None


def _settings(row: Row, field: str) -> dict[str, Any]:
    return {
        name: value
        for name, value in row.fields.items()
        if name != field and (name, value) != ("context", "")
    }


def _spelled(value: Any) -> str:
    """Empty for a value that is missing, as NaN is."""
    if isinstance(value, str):
        return value.strip()
    return "" if (text := to_json(value)) == "null" else text
