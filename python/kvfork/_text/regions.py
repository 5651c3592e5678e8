"""A text's words, or the caller's own regions of it, and the tokens that count towards each."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from kvfork._input.arguments import as_string, is_list, plain, refuse
from kvfork._input.rows import Rows
from kvfork._text.spans import Span
from kvfork._text.words import separator_between, word_spans
from kvfork.errors import InputError


@dataclass(frozen=True)
class Region:
    start: int
    end: int
    tokens: range
    """Those whose first character, whitespace aside, is in it; with the whitespace before it."""
    splits_token: bool


class MarkedTexts:
    """The rows of a call that takes `texts`, `words` and `spans`."""

    def __init__(self, texts: object, words: object, spans: object) -> None:
        if words is not None and spans is not None:
            raise InputError("words and spans are both given; give one of the two")
        if texts is None and words is None:
            raise InputError("there are no texts; give them, or their words with words=")
        self._has_texts = texts is not None
        self._name, marks = ("spans", spans) if words is None else ("words", words)
        self.are_given = marks is not None
        if marks is None:
            self.rows = Rows.of_texts("texts", texts)
            return
        if not is_list(marks := plain(marks)):
            refuse(self._name, marks, "a list, or a list of those")
        listed = [plain(each) for each in marks]
        given = Rows([listed], True) if self._is_of_one_row(listed) else Rows(listed, False)
        self.rows = given if texts is None else Rows.of_texts("texts", texts)
        self._marks = self.rows.each(self._name, given.items or [[]] * self.rows.single)

    def _is_of_one_row(self, marks: list[Any]) -> bool:
        first = marks[0] if marks else None
        if self._name == "words":
            return isinstance(first, str)
        return isinstance(first, list | tuple) and any(type(plain(x)) is int for x in first[:1])

    def of_row(self, row: int) -> tuple[str, list[Span] | None]:
        """Its text, and the caller's regions of it."""
        text = as_string("the text", self.rows.items[row]) if self._has_texts else None
        if not self.are_given:
            return text or "", None
        if not is_list(marks := self._marks[row]):
            refuse(f"the row's {self._name}", marks, "a list")
        if self._name == "spans":
            return text or "", _as_spans(list(marks), len(text or ""))
        words = [as_string(f"word {i}", word) for i, word in enumerate(marks)]
        text = as_string("the text", _written(words)) if text is None else text
        return text, _spans_of_words(text, words)


def regions_of(text: str, spans: list[Span] | None, offsets: list[Span]) -> list[Region]:
    """`offsets` are those of the text's tokens. Without `spans`, the regions are its words."""
    starts = [start for start, _ in offsets]

    def first_token_after(edge: int) -> tuple[int, bool]:
        """And whether the token before it goes on past the edge."""
        while edge > 0 and text[edge - 1].isspace():
            edge -= 1
        token = bisect_left(starts, edge)
        return token, token > 0 and bool(text[edge : offsets[token - 1][1]].strip())

    regions = []
    for start, end in _words(text, starts) if spans is None else spans:
        first, starts_inside = first_token_after(start)
        last, ends_inside = first_token_after(end)
        regions.append(Region(start, end, range(first, last), starts_inside or ends_inside))
    return regions


def _words(text: str, token_starts: list[int]) -> list[Span]:
    """A character in which no token starts is one word with the character before it."""
    words: list[Span] = []
    for start, stop in word_spans(text):
        has_token = bisect_left(token_starts, start) < bisect_left(token_starts, stop)
        goes_on = words and words[-1][1] == start and not has_token
        words.append((words.pop()[0] if goes_on else start, stop))
    return words


def _written(words: list[str]) -> str:
    text = ""
    for word in words:
        text += separator_between(text, word) + word
    return text


def _spans_of_words(text: str, words: list[str]) -> list[Span]:
    spans, end = [], 0
    for number, word in enumerate(words):
        start = end
        while not text.startswith(word, start):
            if not text[start : start + 1].isspace():
                found = f"has {text[start : start + len(word) + 20]!r}" if text[start:] else "ends"
                raise InputError(
                    f"the words do not spell the text: word {number} is {word!r:.60}, but at "
                    f"character {start} the text {found}; give every word as the text has it"
                )
            start += 1
        spans.append((start, end := start + len(word)))
    if rest := text[end:].strip():
        raise InputError(
            f"the words do not spell the text: they end before {rest[:40]!r}; give every word, or "
            "mark parts of the text with spans="
        )
    return spans


def _as_spans(given: list[Any], length: int) -> list[Span]:
    spans = []
    for number, span in enumerate(map(plain, given)):
        edges = [plain(edge) for edge in span] if is_list(span) else []
        if list(map(type, edges)) != [int, int]:
            refuse(f"span {number}", span, "a start and an end, in characters")
        start, end = edges
        if not 0 <= start <= end <= length:
            raise InputError(
                f"span {number} is ({start}, {end}), but the text has {length} characters; give a "
                f"start and then an end, from 0 to {length}"
            )
        spans.append((start, end))
    for before, after in pairwise(sorted(spans)):
        if after[0] < before[1]:
            raise InputError(f"the spans {before} and {after} overlap; give each a call of its own")
    return spans
