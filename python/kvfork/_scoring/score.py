"""One call of `Model.score`."""

import math
from functools import partial

from kvfork import _native
from kvfork._input.arguments import as_choice, as_count, as_flag
from kvfork._input.memory import ALTERNATIVE_BYTES, Reservation
from kvfork._prefix.context import Continuation
from kvfork._prefix.prompts import as_bos
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work
from kvfork._scoring.layers import as_lens
from kvfork._scoring.requests import TokenScores, Windows, requests_for, score_rows
from kvfork._scoring.row_contexts import RowContexts
from kvfork._text.pieces import Special
from kvfork.errors import Error, InputError
from kvfork.results import Score


def score(
    contexts: RowContexts,
    *,
    top_logprobs: object,
    ranks: object,
    eos: object,
    layer: object,
    window: object,
    stride: object,
    truncate: object,
    progress: Progress,
) -> Work[Score | list[Score]]:
    as_choice("truncate", truncate, None, "left")
    engine, rows = contexts.engine, contexts.rows
    tops = rows.spread("top_logprobs", top_logprobs)
    sizes, strides = rows.spread("window", window), rows.spread("stride", stride)
    ask = partial(requests_for, engine, ranks=as_flag("ranks", ranks), layer=as_lens(engine, layer))
    end_token = _as_end_token(engine, eos)
    placed: dict[int, Continuation] = {}
    memory = Reservation()

    def plan(row: int) -> list[list[_native.ScoreRequest]]:
        text = rows.text("the text", row)
        windows = Windows.of(sizes[row], strides[row])
        before = contexts.before(row, text, truncate=bool(truncate) and not windows)
        placed[row] = before.place(text, in_windows=bool(windows), end_token=end_token)
        top = 0 if tops[row] is None else as_count("top_logprobs", tops[row])
        count = min(top, engine.info.vocab_size) * len(placed[row].token_ids)
        way_out = "lower top_logprobs, or give fewer rows in each call"
        memory.take("the alternatives", count * ALTERNATIVE_BYTES, way_out)
        return [ask(placed[row], windows, top_logprobs=top)]

    outcomes = yield from score_rows(engine, rows, rows.try_map(plan), progress)
    return rows.shape(
        [
            _failed(outcome)
            if isinstance(outcome, Error)
            else _scored(engine, placed[row], outcome[0])
            for row, outcome in enumerate(outcomes)
        ]
    )


def _as_end_token(engine: Engine, eos: object) -> int | None:
    wanted = as_bos(engine.tokenizer, eos, "eos")
    if isinstance(wanted, str):
        return engine.tokenizer.special_id(Special(wanted))
    if wanted and engine.eos_id is None:
        raise InputError("eos is True, but this model has no end token; leave eos out")
    return engine.eos_id if wanted else None


def _scored(engine: Engine, text: Continuation, scores: TokenScores) -> Score:
    pairs = zip(scores.is_greedy, scores.logprobs, strict=True)
    greedy = [flag for flag, logprob in pairs if not math.isnan(logprob)]
    return Score(
        logprob=scores.total(),
        token_ids=text.token_ids,
        offsets=text.offsets,
        logprobs=scores.logprobs,
        top_logprobs=scores.top_logprobs,
        is_greedy=bool(greedy) and all(greedy),
        merged=text.merged,
        bos=text.bos,
        cached_tokens=scores.cached_tokens,
        truncated_tokens=text.before.truncated,
        tokens=engine.tokenizer.spellings(text.token_ids),
        ranks=scores.ranks,
    )


def _failed(error: Error) -> Score:
    return Score(math.nan, [], None, [], [], False, False, False, 0, error=error)
