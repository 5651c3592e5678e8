"""One call of `Model.score`."""

import math
from collections.abc import Callable

from kvfork import _native
from kvfork._arguments import as_choice, as_count
from kvfork._engine import Engine
from kvfork._memory import ALTERNATIVE_BYTES, Room
from kvfork._progress import Progress
from kvfork._prompts import as_prefix
from kvfork._rows import OnError, Rows, as_text, unpadded
from kvfork._scoring.context import Context, Placed
from kvfork._scoring.requests import Reading, Windows, read_rows, requests_for
from kvfork.errors import Error
from kvfork.results import Score


def contexts_of(
    engine: Engine,
    rows: Rows,
    context: object,
    prefix: object,
    bos: bool | None,
    special_tokens: bool = False,
) -> Callable[[int], Context]:
    """Finds each row's `Context`. Rows that have the same one share its tokenising."""
    given = Rows.of_texts("context", "" if context is None else context)
    texts = (
        (given.items or [""]) * len(rows)
        if given.single or not given
        else rows.each("context", given.items)
    )
    prefixes = rows.spread("prefix", prefix)
    made: dict[object, Context] = {}

    def context_of(row: int) -> Context:
        text = "" if texts[row] is None else as_text("the context", texts[row])
        held = as_prefix(prefixes[row])
        key = (text if isinstance(text, str) else tuple(text), held)
        if key not in made:
            made[key] = Context(engine.tokenizer, text, held, bos, special_tokens)
        return made[key]

    return context_of


def score(
    engine: Engine,
    texts: object,
    *,
    context: object,
    prefix: object,
    top_logprobs: object,
    window: object,
    stride: object,
    attention_mask: object,
    truncate: object,
    bos: bool | None,
    special_tokens: bool,
    errors: OnError,
    progress: Progress,
) -> Score | list[Score]:
    as_choice("truncate", truncate, None, "left")
    as_choice("errors", errors, "raise", "return")
    rows = Rows.of_texts("texts", texts)
    context_of = contexts_of(engine, rows, context, prefix, bos, special_tokens)
    masks, tops = rows.masks(attention_mask), rows.spread("top_logprobs", top_logprobs)
    sizes, strides = rows.spread("window", window), rows.spread("stride", stride)
    placed: dict[int, Placed] = {}
    room = Room()

    def plan(row: int) -> list[list[_native.ScoreRequest]]:
        text = unpadded(as_text("the text", rows.items[row]), masks[row])
        windows = Windows.of(sizes[row], strides[row])
        # The last token is only predicted, so it takes no position. Windows fit by themselves.
        limit = engine.info.context_length + 1 if truncate and not windows else None
        if not windows:
            context_of(row).refuse_if_vast(text, engine.info.context_length, cut=bool(truncate))
        placed[row] = context_of(row).place(text, limit)
        top = 0 if tops[row] is None else as_count("top_logprobs", tops[row])
        count = min(top, engine.info.vocab_size) * len(placed[row].token_ids)
        way_out = "lower top_logprobs, or give fewer rows in each call"
        room.take("the alternatives", count * ALTERNATIVE_BYTES, way_out)
        return [requests_for(engine, placed[row], windows, top_logprobs=top)]

    outcomes = read_rows(engine, rows, rows.try_map(plan, errors), errors, progress)
    return rows.shape(
        [
            _failed(outcome)
            if isinstance(outcome, Error)
            else _scored(engine, placed[row], outcome[0])
            for row, outcome in enumerate(outcomes)
        ]
    )


def _scored(engine: Engine, text: Placed, reading: Reading) -> Score:
    pairs = zip(reading.is_greedy, reading.logprobs, strict=True)
    greedy = [flag for flag, logprob in pairs if not math.isnan(logprob)]
    before = text.before
    held_first = before.prefix._first_token if before.prefix and before.kept else None
    first = before.token_ids[:1] if held_first is None else [held_first]
    return Score(
        logprob=reading.total(),
        token_ids=text.token_ids,
        offsets=text.offsets,
        logprobs=reading.logprobs,
        top_logprobs=reading.top_logprobs,
        is_greedy=bool(greedy) and all(greedy),
        merged=text.merged,
        bos=first == [engine.tokenizer.bos_id],
        cached_tokens=reading.cached_tokens,
        truncated_tokens=before.truncated,
    )


def _failed(error: Error) -> Score:
    return Score(math.nan, [], None, [], [], False, False, False, 0, error=error)
