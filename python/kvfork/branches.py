"""What `Model.branch` found: each candidate's figures, and logits made when they are asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from kvfork._branching.branch import BranchResult
from kvfork._branching.candidates import as_selection
from kvfork._input.arguments import as_count, as_token_ids, check_ids
from kvfork._input.keywords import methods_check_keywords
from kvfork._input.memory import check_room
from kvfork._input.rows import Array
from kvfork._native import Branches as NativeBranches
from kvfork._report.progress import Progress
from kvfork._runtime.aio import AsyncView, awaitable
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work, blocking, result_of, work_of
from kvfork.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Selection: TypeAlias = Sequence[int] | slice | Array | None
TokenIds: TypeAlias = Sequence[int] | Array | None


@methods_check_keywords()
class Branches:
    """The candidates in order of position, and then of option.

    It holds their hidden states and nothing of the cache. The `next_` methods need the model open.
    """

    index: NDArray[np.int64]
    """(position, option) of each candidate, [n, 2]."""
    token_ids: list[list[int]]
    logprob: NDArray[np.float32]
    """log p(candidate | the text up to its position), [n]. Read-only."""
    hidden: NDArray[np.float32]
    """The final normalised state after each candidate, [n, hidden_size]. Read-only."""
    merged: NDArray[np.bool_]
    """Whether a string would have merged with the text before it, and was tokenised alone, [n]."""
    text_token_ids: list[int]
    """What positions count: the text's tokens, with any BOS and without the prefix."""
    offsets: list[tuple[int, int]] | None
    """The span of each of those in the text. None if the text was given as ids."""

    def __init__(self, engine: Engine, result: BranchResult) -> None:
        import numpy as np  # It is slow to import, and most calls do without it.

        native, found = result.native, result.candidates
        self._live: tuple[Engine, NativeBranches] | None = engine, native
        self._texts: list[str] | None = None  # Once it has no tokenizer.
        self._first = len(native) - len(found.token_ids)
        self.index = np.array([found.positions, found.options], dtype=np.int64).T.copy()
        self.token_ids = found.token_ids
        self.logprob = native.logprobs[self._first :]
        self.hidden = native.hidden(engine.info)[self._first :]
        self.merged = np.zeros(len(self), dtype=np.bool_)
        self.merged[found.merged] = True
        self.text_token_ids = result.text_token_ids
        self.offsets = result.offsets

    def __len__(self) -> int:
        return len(self.token_ids)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_live": None, "_texts": self._candidate_texts()}

    @blocking
    def records(
        self, next_top: int = 0, *, progress: Progress = None
    ) -> Work[list[dict[str, Any]]]:
        """A flat dict for each candidate, with its `next_top` likeliest next tokens."""
        columns: dict[str, Sequence[Any]] = {
            "position": self.index[:, 0].tolist(),
            "option": self.index[:, 1].tolist(),
            "candidate": self._candidate_texts(),
            "token_id": [ids[0] if len(ids) == 1 else None for ids in self.token_ids],
            "logprob": self.logprob.tolist(),
            "merged": self.merged.tolist(),
        }
        if as_count("next_top", next_top):
            ids, logprobs = yield from work_of(Branches.next_top)(self, next_top, progress=progress)
            for k, own in enumerate(ids.T.tolist()):
                columns[f"next_token_{k + 1}"] = self._engine.tokenizer.spellings(own)
                columns[f"next_token_id_{k + 1}"] = own
                columns[f"next_logprob_{k + 1}"] = logprobs[:, k].tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def next_logits(
        self, rows: Selection = None, tokens: TokenIds = None, *, progress: Progress = None
    ) -> NDArray[np.float32]:
        """The logits after each candidate, [rows, tokens]. Only those asked for are computed.

        `rows` is row numbers, a slice or a mask. `tokens` is ids, or else the whole vocabulary.
        """
        return self._next_scores(rows, tokens, False, progress)

    def next_logprobs(
        self, rows: Selection = None, tokens: TokenIds = None, *, progress: Progress = None
    ) -> NDArray[np.float32]:
        """`next_logits`, normalised over the whole vocabulary."""
        return self._next_scores(rows, tokens, True, progress)

    @blocking
    def next_top(
        self, k: int, *, progress: Progress = None
    ) -> Work[tuple[NDArray[np.int32], NDArray[np.float32]]]:
        """The ids and log-probabilities of the likeliest next tokens, each [n, k]."""
        k = as_count("k", k, most=self._engine.info.vocab_size)
        # The engine's pairs, and then the two arrays.
        check_room(f"the {k:,} likeliest of {len(self):,} rows", 16 * len(self) * k, "lower k")
        with self._engine.working(progress, "Projecting") as bar:
            pending = self._native.start_next_top(k)
            ids, logprobs = yield from result_of(self._engine.native, pending, bar)
        shape = len(self._native), k
        return ids.reshape(shape)[self._first :], logprobs.reshape(shape)[self._first :]

    @property
    def aio(self) -> AsyncBranches:
        return AsyncBranches(self)

    def __repr__(self) -> str:
        return f"<kvfork.Branches: {len(self)} candidates in {len(self.text_token_ids)} tokens>"

    @property
    def _engine(self) -> Engine:
        return self._with_model()[0]

    @property
    def _native(self) -> NativeBranches:
        return self._with_model()[1]

    def _with_model(self) -> tuple[Engine, NativeBranches]:
        if self._live is None:
            raise InputError(
                "these branches were pickled or copied, and so have no model; ask the original for "
                "the next tokens, and keep what it gives"
            )
        return self._live

    def _candidate_texts(self) -> list[str]:
        if self._texts is not None:
            return self._texts
        return [self._engine.tokenizer.spelling(ids) for ids in self.token_ids]

    def _next_scores(
        self, rows: Selection, tokens: TokenIds, normalised: bool, progress: Progress
    ) -> NDArray[np.float32]:
        info, numbers = self._engine.info, as_selection(rows, range(self._first, len(self._native)))
        ids = None if tokens is None else as_token_ids("tokens", tokens)
        check_ids("an id in tokens", ids or [], info.vocab_size)
        width = info.vocab_size if ids is None else len(ids)
        check_room(
            f"{len(numbers):,} rows of {width:,} logits",
            4 * len(numbers) * width,
            "ask for some at a time with rows= or tokens=, or for the likeliest with next_top",
        )
        with self._engine.working(progress, "Projecting") as bar:
            return self._native.next_scores(info, numbers, ids, normalised, bar.update)


class AsyncBranches(AsyncView):
    """The methods of `Branches`, as coroutines."""

    records = awaitable(Branches.records)
    next_logits = awaitable(Branches.next_logits)
    next_logprobs = awaitable(Branches.next_logprobs)
    next_top = awaitable(Branches.next_top)
