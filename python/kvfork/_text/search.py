"""Texts and queries as SQLite's FTS5 takes them, and a ranking of texts that are in memory."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import closing
from itertools import pairwise

from kvfork._text.words import UNSPACED

# Contentless: the index holds no copy of a text.
FTS5_OPTIONS = (
    """content='', tokenize="porter unicode61 remove_diacritics 2 categories 'L* N* M*'" """
)

_WORD = re.compile(r"[^\s\0-/:-@\[-`{-\x7f\u2000-\u206f\u3000-\u3004\u3008-\u3020]+")
# Among a few texts, BM25 cannot learn that these say nothing.
_STOP_WORDS = re.compile(
    "a|an|and|are|as|at|be|by|did|do|does|for|from|had|has|have|how|in|is|it|its|of|on|or|s|that"
    "|the|this|to|was|were|what|when|where|which|who|whom|whose|why|with"
)
# FTS5 takes time by the square of a query's terms. The first of a long question's will do.
_MOST_TERMS = 256


def searchable(text: str) -> str:
    """FTS5 would take a whole run of a script without spaces for one word."""
    return text if text.isascii() else UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))


def terms_of(text: str) -> list[str]:
    """Its distinct words, less the commonest of English unless it has no others.

    In a script without spaces, each two characters in a row are one too.
    """
    words = _WORD.findall(searchable(text).lower())
    words = [word for word in words if not _STOP_WORDS.fullmatch(word)] or words
    pairs = (f"{a} {b}" for a, b in pairwise(words) if UNSPACED.match(a) and UNSPACED.match(b))
    return list(dict.fromkeys([*words, *pairs]))


def loose_terms_of(text: str) -> list[str]:
    """For a text that found nothing: how each of its words starts, however common it is."""
    words = _WORD.findall(searchable(text).lower())
    return list(dict.fromkeys(f"{word[:5]}*" if len(word) > 4 else word for word in words))


def any_of(terms: list[str]) -> str:
    """A query. No term holds a quote, so each stays text."""
    quoted = (f'"{term}"'.replace('*"', '"*') for term in terms[:_MOST_TERMS])
    return " OR ".join(quoted) or '""'


def bm25(texts: Iterable[str], queries: Iterable[list[str]]) -> list[dict[int, float]]:
    """For each list of terms, the score of each text that has any, by number. Higher is better."""
    import sqlite3  # Some builds of Python lack it, and most calls do without.

    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("PRAGMA temp_store = MEMORY")
        db.execute(f"CREATE VIRTUAL TABLE texts USING fts5(text, {FTS5_OPTIONS})")
        rows = enumerate(map(searchable, texts))
        db.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", rows)
        matching = "SELECT rowid, -bm25(texts) FROM texts WHERE texts MATCH ?"
        return [dict(db.execute(matching, (any_of(terms),))) for terms in queries]
