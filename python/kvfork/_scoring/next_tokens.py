"""One call of `Model.next_logprobs`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from kvfork import _native
from kvfork._input.arguments import as_token_ids, check_ids
from kvfork._input.memory import check_room
from kvfork._input.rows import Rows
from kvfork._prefix.prompts import PromptText
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work, result_of
from kvfork._scoring.layers import as_lens
from kvfork.errors import Error

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# The engine's copy of a part of the result is no larger than this.
_PART_BYTES = 256_000_000


def next_logprobs(
    engine: Engine,
    rows: Rows,
    text_of: Callable[[int], PromptText],
    tokens: object,
    layer: object,
    progress: Progress,
) -> Work[NDArray[np.float32]]:
    import numpy as np  # It is slow to import, and most calls do without it.

    ids = None if tokens is None else as_token_ids("tokens", tokens)
    check_ids("an id in tokens", ids or [], engine.info.vocab_size)
    distinct, order = np.unique(np.array(ids or [], np.int32), return_inverse=True)
    among = None if ids is None else _native.TokenSet(distinct.tolist())
    width, lens = engine.info.vocab_size if ids is None else len(ids), as_lens(engine, layer)
    check_room(
        f"{len(rows):,} rows of {width:,} log-probabilities",
        4 * len(rows) * width,
        "give fewer texts in each call, or ask for some ids with tokens=",
    )

    def plan(row: int) -> _native.ScoreRequest:
        prompt = text_of(row).encode_to_run()
        request = _native.ScoreRequest(
            prompt.native(),
            first=len(prompt.token_ids),
            after_last=True,
            layer=lens,
            next_logprobs=True,
            next_among=among,
        )
        engine.native.check(request)
        return request

    requests = rows.map(plan)
    result = np.empty((len(rows), width), np.float32)
    part = _PART_BYTES // (4 * width + 1) + 1
    with engine.working(progress, "Scoring") as bar:
        for first in range(0, len(rows), part):
            pending = engine.native.start_score(requests[first : first + part])
            for row, found in enumerate((yield from result_of(engine.native, pending, bar)), first):
                try:
                    found.raise_error()
                except Error as error:
                    rows.fail(row, error)
                result[row] = found.next_logprobs if ids is None else found.next_logprobs[order]
    return result
