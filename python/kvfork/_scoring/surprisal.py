"""Word surprisals, with the correction of Pimentel and Meister (2024).

A tokenizer hangs the space on the next word, so a word's own tokens do not say that it has ended.
The correction moves the probability of "a boundary comes next" from each word to the one before.
"""

import math
from bisect import bisect_left
from dataclasses import replace

from kvfork import _native
from kvfork._input.arguments import as_string
from kvfork._prefix.context import Continuation
from kvfork._report.progress import Progress
from kvfork._runtime.work import Work
from kvfork._scoring.requests import TokenScores, Windows, requests_for, score_rows
from kvfork._scoring.row_contexts import RowContexts
from kvfork._scoring.token_kinds import token_kinds
from kvfork._text.spans import Span
from kvfork._text.words import is_unspaced, word_spans
from kvfork.errors import Error, InputError
from kvfork.results import WordSurprisal

_BITS_PER_NAT = 1 / math.log(2)


def surprisal(
    contexts: RowContexts, window: object, stride: object, progress: Progress
) -> Work[list[WordSurprisal]]:
    engine, rows = contexts.engine, contexts.rows
    engine.tokenizer.require()
    if contexts.bos is True and engine.tokenizer.bos_id is None:
        raise InputError("this model has no start token; pass bos=False, and perhaps a context")
    windows, kinds = Windows.of(window, stride), token_kinds(engine)
    placed: dict[int, Continuation] = {}

    def plan(row: int) -> list[list[_native.ScoreRequest]]:
        words = as_string("the text", rows.items[row]).rstrip()
        text = placed[row] = contexts.before(row, words).place(words, in_windows=bool(windows))
        if not words:
            return []
        mass_of = kinds.boundaries.native
        asked = [
            requests_for(engine, text, windows, after_last=True, mass_of=mass_of, entropy=True)
        ]
        if text.bos and len(text.before) == 1:
            start = replace(text, token_ids=[])
            asked.append(
                requests_for(engine, start, after_last=True, mass_of=kinds.unspaced.native)
            )
        return asked

    records = []
    outcomes = yield from score_rows(engine, rows, rows.map(plan), progress)
    for row, scored in enumerate(outcomes):
        if scored and not isinstance(scored, Error):
            corrections = _corrections(placed[row].token_ids, scored, kinds.spaced)
            records += _records(row, rows.items[row], placed[row], scored[0], corrections)
    return records


def _corrections(ids: list[int], scored: list[TokenScores], spaced: frozenset[int]) -> list[float]:
    """Before each token and after the last: the log-probability that passes to the word before.

    Nothing passes where the whitespace is inside a token, such as one for a stop and a newline.
    """
    masses = scored[0].log_masses
    passed = [mass if token in spaced else 0.0 for token, mass in zip(ids, masses, strict=False)]
    if len(scored) > 1 and ids and ids[0] not in spaced:
        passed[0] = scored[1].log_masses[0]
    return [*passed, masses[-1]]


def _records(
    row: int, text: str, placed: Continuation, scores: TokenScores, corrections: list[float]
) -> list[WordSurprisal]:
    # A token counts towards the first word that has not ended where the token starts.
    starts = [start for start, _ in placed.offsets or []]
    words = _words(text, starts)
    if any(map(is_unspaced, text[slice(*words[-1])])):  # No space is due after it.
        corrections[-1] = 0.0
    records, first = [], 0
    for index, (start, stop) in enumerate(words):
        end = bisect_left(starts, stop)
        # A word that lies wholly in a token of the word before has no figures of its own.
        logprob = math.fsum(scores.logprobs[first:end]) if first < end else math.nan
        entropy = scores.entropies[first] if first < end else math.nan
        records.append(
            WordSurprisal(
                row=row,
                word_index=index,
                word=text[start:stop],
                start=start,
                end=stop,
                surprisal=-logprob * _BITS_PER_NAT,
                corrected=-(logprob + corrections[end] - corrections[first]) * _BITS_PER_NAT,
                entropy=entropy * _BITS_PER_NAT,
            )
        )
        first = end
    return records


def _words(text: str, token_starts: list[int]) -> list[Span]:
    """A character in which no token starts is one word with the character before it."""
    words: list[Span] = []
    for start, stop in word_spans(text):
        has_token = bisect_left(token_starts, start) < bisect_left(token_starts, stop)
        goes_on = words and words[-1][1] == start and not has_token
        words.append((words.pop()[0] if goes_on else start, stop))
    return words
