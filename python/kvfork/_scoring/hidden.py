"""One call of `Model.hidden` or `Model.embed`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kvfork import _native
from kvfork._input.arguments import as_choice, as_flag, is_list, plain
from kvfork._input.memory import check_room
from kvfork._input.rows import Rows
from kvfork._prefix.context import Continuation
from kvfork._prefix.prompts import Prompt, PromptText
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work, result_of
from kvfork._scoring.layers import as_layer
from kvfork._text.regions import MarkedTexts, regions_of
from kvfork._text.spans import Span
from kvfork.errors import Error, InputError
from kvfork.results import States

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def hidden(
    engine: Engine,
    texts: MarkedTexts,
    rows: Rows,
    place: Callable[[int, str | list[int]], Continuation],
    layers: Any,
    pooling: object,
    progress: Progress,
) -> Work[States | list[States]]:
    as_choice("pooling", pooling, None, "word", "mean", "last")
    if texts.are_given and pooling not in (None, "word"):
        raise InputError(f"words and spans are pooled by word; leave out pooling={pooling!r}")
    by_word = texts.are_given or pooling == "word"
    named = [plain(each) for each in layers] if is_list(layers := plain(layers)) else [layers]
    if not (depths := [as_layer(engine, "a layer", layer) for layer in named]):
        raise InputError("layers is empty; name at least one, such as -1 for the last")
    started: dict[int, States] = {}

    def plan(row: int) -> tuple[Prompt, Sequence[range]]:
        text, spans = texts.of_row(row) if by_word else (rows.text("the text", row), None)
        bare = place(row, text)
        placed = bare.with_added_bos()
        if not bare.token_ids:
            raise InputError("the text is empty; give some text, or leave the row out")
        tokens = engine.tokenizer.spellings(placed.token_ids)
        started[row] = States({}, placed.token_ids, tokens, placed.offsets)
        prompt = placed.whole()
        own = range(len(placed.before), len(prompt))
        if by_word and isinstance(text, str):
            regions = regions_of(text, spans, bare.offsets or [])
            started[row].words.extend(text[each.start : each.end] for each in regions)
            started[row].splits_token.extend(each.splits_token for each in regions)
            own = range(len(bare.before), len(prompt))
            return prompt, [own[each.tokens.start : each.tokens.stop] for each in regions]
        if pooling is None:
            return prompt, [own[i : i + 1] for i in range(len(own))]
        return prompt, [own if pooling == "mean" else own[-1:]]

    results = []
    for row, arrays in enumerate((yield from _means(engine, rows, plan, depths, progress))):
        if isinstance(arrays, Error):
            results.append(States({}, [], [], None, error=arrays))
        else:
            shaped = [array[0] for array in arrays] if pooling in ("mean", "last") else arrays
            results.append(replace(started[row], hidden=dict(zip(named, shaped, strict=True))))
    return rows.shape(results)


def embed(
    engine: Engine,
    rows: Rows,
    text_of: Callable[[int], PromptText],
    pooling: object,
    normalize: object,
    progress: Progress,
) -> Work[NDArray[np.float32]]:
    import numpy as np  # It is slow to import, and most calls do without it.

    as_choice("pooling", pooling, None, "mean", "last")
    embedder, normalize = engine.embedder, as_flag("normalize", normalize)
    if not (pooling := pooling or embedder.pooling):
        reason = (
            f"this model's embeddings need {' and '.join(embedder.lacking)}, which kvfork lacks"
            if embedder.lacking
            else "this model's folder has no sentence-transformers files to say how it is pooled"
        )
        raise InputError(f'{reason}; to pool its last layer, pass pooling="mean" or "last"')

    def plan(row: int) -> tuple[Prompt, Sequence[range]]:
        text, is_string = text_of(row), isinstance(rows.items[row], str)
        if not text.pieces:
            raise InputError("the text is empty; give some text, or leave the row out")
        instructed = len(text.prefix or ())
        if is_string and embedder.instruction and not text.prefix:
            instructed = len(text.with_pieces([embedder.instruction]).tokens)
            text = text.with_pieces([embedder.instruction, *text.pieces])
        prompt = text.encode_to_run()
        if is_string:
            prompt = replace(prompt, token_ids=prompt.token_ids + engine.tokenizer.closing_ids)
        first = 0 if embedder.pools_instruction else min(instructed, len(prompt) - 1)
        own = range(first, len(prompt))
        return prompt, [own if pooling == "mean" else own[-1:]]

    found: list[Any] = yield from _means(engine, rows, plan, [engine.info.layers], progress)
    vectors = np.array([each[0][0] for each in found], np.float32)
    vectors = vectors.reshape(len(rows), engine.info.hidden_size)
    if normalize:
        for vector in vectors:  # One at a time, so that no sum depends on the other rows.
            vector /= max(np.sqrt(np.square(vector, dtype=np.float64).sum()), 1e-12)
    return vectors


def _means(
    engine: Engine,
    rows: Rows,
    plan: Callable[[int], tuple[Prompt, Sequence[range]]],
    depths: list[int],
    progress: Progress,
) -> Work[list[list[NDArray[np.float32]] | Error]]:
    """For each row and layer, the mean state over each of the plan's ranges of positions."""
    info, states, longest = engine.info, 0, 0
    widths = [info.hidden_size if depth == info.layers else info.residual_size for depth in depths]

    def request_for(row: int) -> _native.HiddenRequest:
        nonlocal states, longest
        prompt, ranges = plan(row)
        spans: list[Span] = [(each.start, each.stop) for each in ranges]
        request = _native.HiddenRequest(prompt.native(), depths, spans)
        engine.native.check(request)
        states += len(spans)
        longest = max(longest, max(map(len, ranges), default=0))  # Kept until it is pooled.
        return request

    planned = rows.try_map(request_for)
    states += longest if longest > 1 else 0
    way_out = "give fewer texts or layers in each call, or pool them"
    check_room(f"{states * len(depths):,} hidden states", 4 * states * sum(widths), way_out)
    with engine.working(progress, "Reading") as bar:
        pending = engine.native.start_hidden([x for x in planned if not isinstance(x, Error)])
        answers = iter((yield from result_of(engine.native, pending, bar)))

    def gather(row: int) -> list[NDArray[np.float32]]:
        if isinstance(refusal := planned[row], Error):
            raise refusal
        (answer := next(answers)).raise_error()
        return [answer.layer(i).reshape(-1, width) for i, width in enumerate(widths)]

    return rows.try_map(gather)
