"""Chooses the passage of a library that each question is asked of.

FTS5 finds a few. Where they are close, the model says after which the question is likeliest.
That costs only the question's tokens, which its answer then reuses.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from kvfork import _native
from kvfork._document import reading
from kvfork._document.catalogue.collection import Collection
from kvfork._document.catalogue.database import NoRoom
from kvfork._document.catalogue.entries import Kept
from kvfork._document.excerpt import Excerpt, source_at
from kvfork._document.questions import Questions
from kvfork._prefix.origin import DocumentSource
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import PAUSE, Work
from kvfork._scoring.requests import score_rows
from kvfork._text.breaks import PASSAGE_CHARACTERS, passages
from kvfork._text.search import bm25, loose_terms_of, terms_of
from kvfork._text.spans import Span
from kvfork.errors import Error, InputError
from kvfork.results import Source

_HITS = 10
_CANDIDATES = 3
_LEAST_SHARE = 0.6  # Of the best BM25 score. A passage with less is not worth reading.
_BM25_WEIGHT = 0.5  # Nats for each point.
_WHOLE_CHARACTERS = 20_000


class _Hit(NamedTuple):
    document: Kept
    span: Span
    score: float


class Retrieval:
    """One call's view of a collection, or of those documents of it that `keys` names."""

    def __init__(
        self,
        engine: Engine,
        collection: Collection,
        keys: list[str] | None,
        layout: dict[str, Any],
    ) -> None:
        """`layout` has the arguments of `read` that overrule each document's own."""
        self._engine = engine
        self._collection = collection
        self._layout = layout
        self._ids = None if keys is None else collection.ids_of(keys)
        # Searching one document needs no index, and takes no longer in a large library.
        self._only = collection.get(keys[0]) if keys and self._ids and len(self._ids) == 1 else None
        self._loaded: dict[object, Kept] = {}
        self._excerpts: dict[tuple[str, str, Span], tuple[Kept, Excerpt]] = {}

    def search(self, query: str, count: int) -> list[Source]:
        hits = self._hits(terms_of(query), count)
        return [source_at(self._source(hit.document), *hit.span) for hit in hits]

    def choose(
        self, questions: Questions, progress: Progress, *, whole: bool = False
    ) -> Work[None]:
        """Sets the questions' excerpts. With `whole`, a short document is not cut into passages."""
        found: list[list[tuple[Excerpt, float]] | Error] = []
        for row in range(len(rows := questions.rows)):
            try:
                found.append(self._candidates(questions, row, whole))
            except InputError as error:
                found.append(rows.fail(row, error))
            yield PAUSE
        yield from self._keep_in_store(progress)
        questions.excerpts = yield from _likeliest(questions, found, progress)

    def _candidates(
        self, questions: Questions, row: int, whole: bool
    ) -> list[tuple[Excerpt, float]]:
        def room(document: Kept) -> int:
            return questions.room(row, self._source(document))

        query = questions.words(row)
        if whole and self._only:
            text = _text_of(self._only)
            if len(text) <= _WHOLE_CHARACTERS and self._tokens(text) <= room(self._only) * 3 // 4:
                return [(self._excerpt(self._only, (0, len(text))), 0)]
        hits = self._hits(terms_of(query), _HITS) or self._hits(loose_terms_of(query), _HITS)
        if not hits and self._only:
            hits = [_Hit(self._only, next(passages(_text_of(self._only))), 0)]
        if not hits and (self._ids == [] or self._collection.is_empty()):
            raise InputError("there is no document to ask; add one first")
        if not hits:
            raise InputError(
                "no passage of the library has a word of the question; ask it in the documents' "
                "own words, or name one document"
            )
        close = _best_named([x for x in hits if x.score >= _LEAST_SHARE * hits[0].score], query)
        spans = (self._narrowed(hit, query, room(hit.document) // 2) for hit in close)
        return [
            (self._excerpt(hit.document, span), hit.score)
            for hit, span in zip(close[:_CANDIDATES], spans, strict=False)
        ]

    def _hits(self, terms: list[str], count: int) -> list[_Hit]:
        if self._only is None:
            found = self._collection.search(terms, count, self._ids, self._loaded)
            return [_Hit(document, match.span, match.score) for document, match in found]
        ranked = _ranked(_text_of(self._only), terms, PASSAGE_CHARACTERS)
        return [_Hit(self._only, span, score) for span, score in ranked[:count]]

    def _narrowed(self, hit: _Hit, query: str, most_tokens: int) -> Span:
        """The passage, or if that is too long, its best part."""
        (start, end), text = hit.span, _text_of(hit.document)
        while end - start > 1 and self._tokens(part := text[start:end]) > most_tokens:
            most = len(part) * 2 // 3
            spans: Iterator[Span] = (span for span, _ in _ranked(part, terms_of(query), most))
            first, last = next(spans, None) or next(passages(part, most))
            start, end = start + first, start + last
        return start, end

    def _tokens(self, text: str) -> int:
        return len(self._engine.tokenizer.encode([text], at_start=False))

    def _source(self, document: Kept) -> DocumentSource:
        return replace(document.source, name=self._collection.key_of(document), **self._layout)

    def _excerpt(self, document: Kept, span: Span) -> Excerpt:
        key = document.entry.id, document.entry.digest, span
        if key not in self._excerpts:
            self._excerpts[key] = document, Excerpt(self._engine, self._source(document), span)
        return self._excerpts[key][1]

    def _keep_in_store(self, progress: Progress) -> Work[None]:
        """Without a store, the cache keeps passages as it keeps any prompt."""
        if self._engine.store is None or not self._excerpts:
            return
        try:
            self._collection.catalogue.note_store()
        except NoRoom:  # The library is read-only, so a removal could not find what was stored.
            return
        try:
            for _, excerpt in self._excerpts.values():
                with suppress(InputError):  # Its row meets the same error, and fails alone.
                    held = yield from reading.read(self._engine, excerpt.alone, progress)
                    if held.native.stored_at is None:
                        held.native.release()  # It would pin its memory.
                    else:
                        excerpt.held = held
        finally:
            self._collection.note_passages(
                [
                    (kept, x.held.native.stored_at if x.held else None)
                    for kept, x in self._excerpts.values()
                ]
            )


def _text_of(document: Kept) -> str:
    if not isinstance(text := document.source.text, str):
        raise InputError("the document is token ids, which cannot be searched; give it as text")
    return text


def _best_named(hits: list[_Hit], query: str) -> list[_Hit]:
    """Those with the most of the query's words that name a document, in their name or their text.

    The model never sees a name, and BM25 gives no weight to one that half the passages have.
    """
    names = [hit.document.entry.name or "" for hit in hits]
    naming = set(terms_of(query)) & {term for name in names for term in terms_of(name)}
    if not naming:
        return hits
    texts = (
        f"{n} {_text_of(x.document)[slice(*x.span)]}" for n, x in zip(names, hits, strict=True)
    )
    counts = Counter(
        number for found in bm25(texts, ([term] for term in naming)) for number in found
    )
    most = max(counts.values(), default=0)
    return [hit for number, hit in enumerate(hits) if counts[number] == most]


def _ranked(text: str, terms: list[str], most: int) -> list[tuple[Span, float]]:
    spans = list(passages(text, most))
    (scores,) = bm25((text[start:end] for start, end in spans), [terms])
    return [(spans[n], scores[n]) for n in sorted(scores, key=lambda n: (-scores[n], n))]


def _likeliest(
    questions: Questions, found: list[list[tuple[Excerpt, float]] | Error], progress: Progress
) -> Work[list[Excerpt | Error]]:
    def plan(row: int) -> list[list[_native.ScoreRequest]]:
        if isinstance(candidates := found[row], Error):
            raise candidates
        return [questions.scoring(row, excerpt) for excerpt, _ in candidates if len(candidates) > 1]

    rows = questions.rows
    scored = yield from score_rows(questions.engine, rows, rows.try_map(plan), progress)
    chosen: list[Excerpt | Error] = []
    for candidates, scores in zip(found, scored, strict=True):
        if isinstance(scores, Error):
            chosen.append(scores)
            continue
        assert not isinstance(candidates, Error)
        totals = [s.total() + _BM25_WEIGHT * x[1] for s, x in zip(scores, candidates, strict=False)]
        chosen.append(candidates[totals.index(max(totals)) if totals else 0][0])
    return chosen
