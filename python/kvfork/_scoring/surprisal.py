"""Word surprisals, with the correction of Pimentel and Meister (2024).

A tokenizer hangs the space on the next word, so a word's own tokens do not say that it has ended.
The correction moves the probability of "a boundary comes next" from each word to the one before.
"""

import math
from dataclasses import replace
from functools import partial

from kvfork import _native
from kvfork._prefix.context import Continuation
from kvfork._report.progress import Progress
from kvfork._runtime.work import Work
from kvfork._scoring.layers import as_lens
from kvfork._scoring.requests import TokenScores, Windows, requests_for, score_rows
from kvfork._scoring.row_contexts import RowContexts
from kvfork._scoring.token_kinds import token_kinds
from kvfork._text.regions import MarkedTexts, Region, regions_of
from kvfork._text.spans import Span
from kvfork._text.words import is_unspaced, word_spans
from kvfork.errors import Error, InputError
from kvfork.results import WordSurprisal

_BITS_PER_NAT = 1 / math.log(2)
_NOWHERE = Region(0, 0, range(0), splits_token=False)


def surprisal(
    texts: MarkedTexts,
    contexts: RowContexts,
    layer: object,
    window: object,
    stride: object,
    progress: Progress,
) -> Work[list[WordSurprisal]]:
    engine, rows = contexts.engine, contexts.rows
    engine.tokenizer.require()
    if contexts.bos is True and contexts.prefix is None and engine.tokenizer.bos_id is None:
        raise InputError("this model has no start token; pass bos=False, and perhaps a context")
    windows, kinds = Windows.of(window, stride), token_kinds(engine)
    ask = partial(requests_for, engine, after_last=True, layer=as_lens(engine, layer))
    placed: dict[int, tuple[str, list[Span] | None, Continuation]] = {}

    def plan(row: int) -> list[list[_native.ScoreRequest]]:
        given, spans = texts.of_row(0 if texts.rows.single else row)
        words = given.rstrip()
        text = contexts.before(row, words).place(words, in_windows=bool(windows))
        placed[row] = given, spans, text
        if not words:
            return [[]]
        asked = [ask(text, windows, mass_of=kinds.boundaries.native, entropy=True)]
        if text.bos and len(text.before) == 1:
            asked.append(ask(replace(text, token_ids=[]), mass_of=kinds.unspaced.native))
        return asked

    records: list[WordSurprisal] = []
    for row, scored in enumerate(
        (yield from score_rows(engine, rows, rows.try_map(plan), progress))
    ):
        if isinstance(scored, Error):
            regions, own = [_NOWHERE], _records(row, "", [_NOWHERE], TokenScores([]), [])
        else:
            given, spans, text = placed.pop(row)
            regions = regions_of(given, spans, text.offsets or [])
            corrections = _corrections(given, text.token_ids, scored, kinds.spaced)
            own = _records(row, given, regions, scored[0], corrections)
        for record, region in zip(own, regions, strict=True):
            if texts.are_given:
                record["splits_token"] = region.splits_token
            if rows.errors == "return":
                record["error"] = scored if isinstance(scored, Error) else None
        records += own
    return records


def _corrections(
    text: str, ids: list[int], scored: list[TokenScores], spaced: frozenset[int]
) -> list[float]:
    """Before each token and after the last: the log-probability that passes to the word before.

    Nothing passes where the whitespace is inside a token, such as one for a stop and a newline.
    """
    if not (masses := scored[0].log_masses):
        return []
    passed = [mass if token in spaced else 0.0 for token, mass in zip(ids, masses, strict=False)]
    if len(scored) > 1 and ids and ids[0] not in spaced:
        passed[0] = scored[1].log_masses[0]
    end = text.rsplit(None, 1)[-1]
    *_, last_word = word_spans(end)
    is_space_due = not any(map(is_unspaced, end[slice(*last_word)]))
    return [*passed, masses[-1] if is_space_due else 0.0]


def _records(
    row: int, text: str, regions: list[Region], scores: TokenScores, corrections: list[float]
) -> list[WordSurprisal]:
    records = []
    for index, region in enumerate(regions):
        # A word that lies wholly in a token of the word before has no figures of its own.
        logprob = corrected = entropy = math.nan
        if region.tokens:
            first, end = region.tokens.start, region.tokens.stop
            logprob, entropy = math.fsum(scores.logprobs[first:end]), scores.entropies[first]
            corrected = logprob + corrections[end] - corrections[first]
        records.append(
            WordSurprisal(
                row=row,
                word_index=index,
                word=text[region.start : region.end],
                start=region.start,
                end=region.end,
                surprisal=-logprob * _BITS_PER_NAT,
                corrected=-corrected * _BITS_PER_NAT,
                entropy=entropy * _BITS_PER_NAT,
            )
        )
    return records
