"""One call of `Model.score`."""

import math

from kvfork import _native
from kvfork._input.arguments import as_choice, as_count
from kvfork._input.memory import ALTERNATIVE_BYTES, Room
from kvfork._input.rows import OnError, Rows, as_text, unpadded
from kvfork._prefix.context import Placed
from kvfork._prefix.prompts import Bos
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._scoring.requests import Reading, Windows, read_rows, requests_for
from kvfork._scoring.row_contexts import RowContexts
from kvfork.errors import Error
from kvfork.results import Score


def score(
    engine: Engine,
    texts: object,
    *,
    context: object,
    context_separator: object,
    prefix: object,
    top_logprobs: object,
    window: object,
    stride: object,
    attention_mask: object,
    truncate: object,
    bos: Bos,
    special_tokens: bool,
    errors: OnError,
    progress: Progress,
) -> Score | list[Score]:
    as_choice("truncate", truncate, None, "left")
    as_choice("errors", errors, "raise", "return")
    rows = Rows.of_texts("texts", texts)
    contexts = RowContexts(engine, rows, context, context_separator, prefix, bos, special_tokens)
    masks, tops = rows.masks(attention_mask), rows.spread("top_logprobs", top_logprobs)
    sizes, strides = rows.spread("window", window), rows.spread("stride", stride)
    placed: dict[int, Placed] = {}
    room = Room()

    def plan(row: int) -> list[list[_native.ScoreRequest]]:
        text = unpadded(as_text("the text", rows.items[row]), masks[row])
        windows = Windows.of(sizes[row], strides[row])
        # The last token is only predicted, so it takes no position. Windows fit by themselves.
        limit = engine.info.context_length + 1 if truncate and not windows else None
        before = contexts.before(row, text, truncate=limit is not None)
        if not windows:
            before.refuse_if_vast(text, engine.info.context_length, cut=bool(truncate))
        placed[row] = before.place(text, limit)
        top = 0 if tops[row] is None else as_count("top_logprobs", tops[row])
        count = min(top, engine.info.vocab_size) * len(placed[row].token_ids)
        way_out = "lower top_logprobs, or give fewer rows in each call"
        room.take("the alternatives", count * ALTERNATIVE_BYTES, way_out)
        return [requests_for(engine, placed[row], windows, top_logprobs=top)]

    outcomes = read_rows(engine, rows, rows.try_map(plan, errors), errors, progress)
    return rows.shape(
        [
            _failed(outcome) if isinstance(outcome, Error) else _scored(placed[row], outcome[0])
            for row, outcome in enumerate(outcomes)
        ]
    )


def _scored(text: Placed, reading: Reading) -> Score:
    pairs = zip(reading.is_greedy, reading.logprobs, strict=True)
    greedy = [flag for flag, logprob in pairs if not math.isnan(logprob)]
    return Score(
        logprob=reading.total(),
        token_ids=text.token_ids,
        offsets=text.offsets,
        logprobs=reading.logprobs,
        top_logprobs=reading.top_logprobs,
        is_greedy=bool(greedy) and all(greedy),
        merged=text.merged,
        bos=text.bos,
        cached_tokens=reading.cached_tokens,
        truncated_tokens=text.before.truncated,
    )


def _failed(error: Error) -> Score:
    return Score(math.nan, [], None, [], [], False, False, False, 0, error=error)
