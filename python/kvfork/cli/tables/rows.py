"""What a row is, whichever format it came in."""

import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, TypeAlias

ID = "id"
COLUMN = "column"  # Names a record's text column, where there are several.

_LONGEST_NAME = 10_000  # A survey's columns are named by whole questions.
_LONGEST_QUOTE = 60

# What a column holds: an annotation such as list[int], or Arrow's type. With Any, its values tell.
Kind: TypeAlias = Any


@dataclass(frozen=True)
class Schema:
    """The fields that a command reads."""

    # What the text may be called. Rows carry it under the first of these names.
    text_names: tuple[str, ...]
    # The other fields that a JSON row may have.
    fields: frozenset[str] = frozenset()
    # Those of them that get a flag, such as --context-column, to take them from a table.
    column_fields: tuple[str, ...] = ()
    needs_text: bool = True  # An empty cell for the text fails its row.
    header_is_named: bool = False  # A sheet has a header only if that has one of `text_names`.

    @property
    def text(self) -> str:
        return self.text_names[0]


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about a file. Whatever is None is worked out from the file."""

    format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    quotes: bool | None = None  # Whether quotes enclose cells, or are text.
    header_line: int | None = None  # 0 when there is no header.
    # The column that holds each field, as in {"context": "Lead-in"}.
    columns: Mapping[str, str] = field(default_factory=dict)
    text_columns: tuple[str, ...] = ()  # Each gives a row. The first is in `columns` too.
    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    word_column: str | None = None  # Each row has a word there, and each group of rows is a text.
    group_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class Row:
    line: int
    fields: Mapping[str, Any] = field(default_factory=dict)  # For the command.
    kept: Mapping[str, Any] = field(default_factory=dict)  # Passed through to the results.
    problem: str | None = None  # Why the row cannot be run.
    # For a group of the file's rows, what each passes through to its one record. `kept` then only
    # names the group.
    members: tuple[Mapping[str, Any], ...] = ()
    is_shifted: bool = False  # Whether a stray separator may have cut or moved any of its cells.

    def each_kept(self) -> Iterator[Mapping[str, Any]]:
        """What each of its records starts with."""
        return iter(self.members) if self.members else repeat(self.kept)


@dataclass(frozen=True)
class Table:
    name: str
    format: str
    kept_names: tuple[str, ...]  # Every name that a row's `kept` may have.
    rows: Iterator[Row]  # Those that have not been taken yet.
    texts_in_row: int = 1  # How many of them each of the file's rows gives.
    kept_kinds: Mapping[str, Kind] = field(default_factory=dict)  # Those that are known.
    noun: str = "row"  # What messages call one of `rows`.


def folded(name: str) -> str:
    """A name as it is compared: "Max new tokens " is max_new_tokens, however é is composed."""
    if len(name) > _LONGEST_NAME:
        return name
    return "_".join(unicodedata.normalize("NFC", name).casefold().replace("-", " ").split())


def quoted(name: str) -> str:
    """A name from a file as a message shows it: what is taken for one may be a whole text."""
    return repr(name if len(name) <= _LONGEST_QUOTE else name[:_LONGEST_QUOTE] + "...")
