"""Finds the sentences that support an answer, by their BM25 scores for it and its question."""

import re

from kvfork._document.excerpt import Excerpt, source_at
from kvfork._text.breaks import sentences
from kvfork._text.search import bm25, terms_of
from kvfork.results import Source

_ANSWER_WEIGHT = 0.5  # An answer may be wrong, and its question is not.
_LEAST_SHARE = 0.4  # Of the best sentence's score.
# A sentence that a page's end has broken goes on in small letters.
_PARAGRAPH_END = re.compile(r"\n[^\S\n]*\n\s*[^\sa-z]")


def sources_of(excerpt: Excerpt, question: str, answer: str, count: int) -> list[Source]:
    """Each is a sentence, with the one beside it in its paragraph if that matches well too."""
    text, offset = excerpt.alone.text, excerpt.span[0]
    assert isinstance(text, str)
    spans, asked = list(sentences(text)), terms_of(question)
    told = [term for term in terms_of(answer) if term not in asked]
    scores, by_answer = bm25((text[start:end] for start, end in spans), [asked, told])
    for number, score in by_answer.items():
        scores[number] = scores.get(number, 0) + _ANSWER_WEIGHT * score

    least = _LEAST_SHARE * max(scores.values(), default=0)
    scores = {number: score for number, score in scores.items() if score >= least}

    def goes_with(best: int, other: int) -> bool:
        if other not in scores:
            return False
        (_, end), (start, _) = sorted([spans[best], spans[other]])
        return not _PARAGRAPH_END.search(text, end, start + 1)

    found: list[Source] = []
    while scores and len(found) < count:
        best = max(scores, key=lambda number: (scores[number], -number))
        beside = [number for number in (best - 1, best + 1) if goes_with(best, number)]
        taken = sorted([best, *sorted(beside, key=scores.__getitem__)[-1:]])
        start, end = spans[taken[0]][0], spans[taken[-1]][1]
        found.append(source_at(excerpt.document, offset + start, offset + end))
        for number in taken:
            del scores[number]
    return found
