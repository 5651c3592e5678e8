"""Finds the sentences that support an answer, by the words that they share with it."""

from kvfork._document.excerpt import Excerpt, source_at
from kvfork._text.breaks import sentences
from kvfork._text.search import bm25, terms_of
from kvfork.results import Source

_ANSWER_WEIGHT = 1.0
_NEIGHBOUR_SHARE = 0.4


def sources_of(excerpt: Excerpt, question: str, answer: str, count: int) -> list[Source]:
    """Each is a sentence, with the one beside it if that matches well too."""
    if not isinstance(text := excerpt.alone.text, str):
        return []
    spans, asked = list(sentences(text)), terms_of(question)
    told = [term for term in terms_of(answer) if term not in asked]
    scores, by_answer = bm25((text[start:end] for start, end in spans), [asked, told])
    for number, score in by_answer.items():
        scores[number] = scores.get(number, 0) + _ANSWER_WEIGHT * score

    found: list[Source] = []
    offset = excerpt.span[0]
    while scores and len(found) < count:
        best = max(scores, key=lambda number: (scores[number], -number))
        beside = max(best - 1, best + 1, key=lambda number: scores.get(number, 0))
        taken = (
            [best, beside] if scores.get(beside, 0) >= _NEIGHBOUR_SHARE * scores[best] else [best]
        )
        start, end = spans[min(taken)][0], spans[max(taken)][1]
        found.append(source_at(excerpt.document, offset + start, offset + end))
        for number in taken:
            del scores[number]
    return found
