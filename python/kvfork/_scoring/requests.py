"""Turns placed texts into the engine's requests, a window each, and gathers the answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kvfork import _native
from kvfork._input.arguments import as_count
from kvfork._input.memory import Reservation
from kvfork._input.rows import Rows
from kvfork._prefix.context import Continuation
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work, result_of
from kvfork.errors import Error, InputError

# What a request takes until the call ends.
_WINDOW_BYTES = 1000
_WINDOW_TOKEN_BYTES = 8


@dataclass(frozen=True)
class Windows:
    size: int
    """The most tokens that a prediction sees after the prefix, BOS included."""
    stride: int

    @classmethod
    def of(cls, window: object, stride: object) -> "Windows | None":
        if window is None:
            if stride is not None:
                raise InputError("stride is given without window; give both, or neither")
            return None
        size = as_count("window", window, least=1)
        return cls(
            size, max(size // 2, 1) if stride is None else as_count("stride", stride, 1, size)
        )


class TokenScores:
    """What the model made of one text, over all its windows. The fields are `_native.Score`'s."""

    def __init__(self, windows: list[_native.Score]) -> None:
        for window in windows:
            window.raise_error()
        # There is only one math.nan, and so lists that hold it can be equal.
        self.logprobs = [math.nan if math.isnan(x) else x for w in windows for x in w.logprobs]
        self.is_greedy = [flag for window in windows for flag in window.is_greedy]
        self.top_logprobs = [top for window in windows for top in window.top_logprobs]
        self.log_masses = [mass for window in windows for mass in window.log_masses]
        self.entropies = [entropy for window in windows for entropy in window.entropies]
        self.ranks = [rank for window in windows for rank in window.ranks]
        self.cached_tokens = sum(window.cached_tokens for window in windows)

    def total(self) -> float:
        known = [value for value in self.logprobs if not math.isnan(value)]
        return math.fsum(known) if known else math.nan


def requests_for(
    engine: Engine,
    text: Continuation,
    windows: Windows | None = None,
    *,
    after_last: bool = False,
    **asked: Any,
) -> list[_native.ScoreRequest]:
    """Checked requests that between them score each of the text's tokens once."""
    prompt, limit = text.whole(), engine.info.context_length
    ids, done = prompt.token_ids, len(text.before.token_ids)
    length = len(ids) + after_last  # The last of these is only predicted, so takes no position.
    if windows is None:
        if prompt.kept + length - 1 > limit:
            raise engine.overflow(
                f"the text has {len(prompt)} tokens with all that comes before it, but the model's "
                f"context holds {limit}; shorten it, or score it in parts with window="
            )
        windows = Windows(length + 1, length + 1)
    elif prompt.kept + windows.size > limit:
        after = f" after a prefix of {prompt.kept} tokens" if prompt.kept else ""
        raise engine.overflow(
            f"window is {windows.size}{after}, but the model's context holds {limit}; lower it"
        )
    else:
        count = max(length - max(done, windows.size), 0) // windows.stride + 1
        nbytes = count * (_WINDOW_BYTES + _WINDOW_TOKEN_BYTES * min(windows.size, length))
        Reservation().take(f"the tokens of {count:,} windows", nbytes, "raise stride")

    was_added = text.bos and not prompt.kept
    opening = ids[:1] if was_added or ids[:1] == [engine.tokenizer.bos_id] else []
    requests = []
    # Earlier windows are all context.
    skipped = math.ceil(max(min(done, length - 1) - windows.size, 0) / windows.stride)
    for passed in range(skipped * windows.stride, length + 1, windows.stride):
        end = min(passed + windows.size + 1, length)
        part = replace(prompt, token_ids=opening + ids[len(opening) + passed : end])
        request = _native.ScoreRequest(
            part.native(), first=done - passed, after_last=end > len(ids), **asked
        )
        engine.native.check(request)
        requests.append(request)
        done = end
        if done == length:
            break
    return requests


def score_rows(
    engine: Engine,
    rows: Rows,
    planned: Sequence[list[list[_native.ScoreRequest]] | Error],
    progress: Progress,
) -> Work[list[list[TokenScores] | Error]]:
    """Runs the requests of every text of every row together. A refused row keeps its error."""
    texts = [text for row in planned if not isinstance(row, Error) for text in row]
    requests = [request for text in texts for request in text]
    with engine.working(progress, "Scoring") as bar:
        pending = engine.native.start_score(requests)
        answers = iter((yield from result_of(engine.native, pending, bar)))

    def gather(row: int) -> list[TokenScores]:
        if isinstance(texts := planned[row], Error):
            raise texts
        windows = [[next(answers) for _ in text] for text in texts]  # All, before any can raise.
        return [TokenScores(each) for each in windows]

    return rows.try_map(gather)
