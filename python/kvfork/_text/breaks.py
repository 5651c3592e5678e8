"""Where a text may be cut: into passages, and into sentences."""

import re
from collections.abc import Iterator

from kvfork._text.spans import Span

PASSAGE_CHARACTERS = 1500
_SENTENCE_CHARACTERS = 700

_PARAGRAPH_END = re.compile(r"\n[^\S\n]*\n|\f")
_LINE_END = re.compile(r"\n")
_SPACE = re.compile(r"\s")
_TITLES = ("Mr", "Ms", "Mrs", "Dr", "Prof", "St", "Art", "Sec", "Fig", "vs", "cf", "approx")
_AFTER_NO_TITLE = "".join(rf"(?<!\b{title}\.)" for title in _TITLES) + r"(?!(?<=No\.) \d)"
# A stop after an initial, or before a small letter, ends nothing. Nor does a clause's number.
_SENTENCE_END = re.compile(
    rf"""[.!?](?<!\b[^\W\d]\.)(?<!^\d\.)(?<!^\d\d\.){_AFTER_NO_TITLE}["'”’)\]]*(?=\s+[^\sa-z])"""
    r"|[。！？।؟][”」』）]*",
    re.MULTILINE,
)
# Other line ends only wrap a sentence. These end a short line or a row, or start an item.
_UNWRAPPED_LINE_END = re.compile(
    r"^.{0,40}\n(?![a-z])|^.*[\t|].*\n|\n(?=.*[\t|])"
    r"|\n(?=[^\S\n]*(?:[-*•#]|\(?\w{1,3}[.)]\s|\w+:\s))",
    re.MULTILINE,
)
_TRIMMED = re.compile(r"\S(?:.*\S)?", re.DOTALL)


def passages(text: str, most: int = PASSAGE_CHARACTERS) -> Iterator[Span]:
    """All but its whitespace, in spans of up to `most` characters that end at the best break."""
    start = 0
    while start < len(text):
        end = len(text) if len(text) - start <= most else _best_break(text, start, most)
        if found := _TRIMMED.search(text, start, end):
            yield found.span()
        start = end


def _best_break(text: str, start: int, most: int) -> int:
    for kind in (_PARAGRAPH_END, _SENTENCE_END, _LINE_END, _SPACE):
        if ends := [found.end() for found in kind.finditer(text, start + most // 4, start + most)]:
            return ends[-1]
    return start + most


def sentences(text: str) -> Iterator[Span]:
    """A heading, an item and a table's row count as one each."""
    kinds = (_PARAGRAPH_END, _SENTENCE_END, _UNWRAPPED_LINE_END)
    start = 0
    for end in sorted({len(text), *(x.end() for kind in kinds for x in kind.finditer(text))}):
        for first, last in passages(text[start:end], _SENTENCE_CHARACTERS):
            yield start + first, start + last
        start = end
