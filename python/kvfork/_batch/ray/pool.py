"""`--ray`: runs a file's rows on Ray actors, and hands their results back in order.

Ray Data can sort only what it has read whole. Here rows are sorted a window at a time, so memory
stays flat and results are written as they come, which --resume relies on.
"""

import logging
import math
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import kvfork
from kvfork.cli import failures, terminal
from kvfork.cli.jobs import Finished, Outcome, Prepare, run_rows
from kvfork.cli.options.model import ModelOptions
from kvfork.cli.options.ray import RayOptions
from kvfork.cli.tables import Row

try:
    from kvfork._batch.ray.plan import Shares, share_out
    from kvfork.integrations.ray import connect
except ImportError as error:  # It names the extra.
    raise failures.CommandError(str(error)) from None

import ray

BATCHES_A_WINDOW = 8  # For each worker.
MAX_DEATHS = 3  # For one batch, or in a row while loading.


class Worker:
    def load(
        self, loader: ModelOptions, prepare: Prepare, shares: Shares, folder: Path
    ) -> kvfork.ModelInfo | str:
        """Returns what it loaded, or why it could not."""
        shares.keep_to()
        with suppress(OSError):  # Relative paths are the command's.
            os.chdir(folder)
        try:
            self._model = loader.load()
            self._job = prepare(self._model)
        except (kvfork.Error, failures.CommandError, OSError) as error:
            return failures.in_flags(str(error))
        return self._model.info()

    def run(self, rows: list[Row]) -> list[Outcome]:
        return [outcome for _, outcome in run_rows(self._job, rows, len(rows))]


@dataclass
class _Slot:
    row: Row
    outcome: Outcome | None = None


@dataclass
class _Batch:
    slots: list[_Slot]
    deaths: int = 0


class Pool:
    """A worker gets rows only once it has loaded, so one that waits for a machine delays none."""

    def __init__(
        self, loader: ModelOptions, prepare: Prepare, expected: kvfork.ModelInfo, shares: Shares
    ) -> None:
        self._recipe = (replace(loader, threads=shares.threads), prepare, shares, Path.cwd())
        self._expected = expected
        self._size = shares.workers
        self._actor: Any = ray.remote(**shares.reserved)(Worker)
        self._idle: deque[Any] = deque()
        self._busy: dict[Any, tuple[Any, _Batch | None]] = {}  # By call; no batch while loading.
        self._waiting: deque[_Batch] = deque()
        self._deaths_loading = 0
        for _ in range(shares.workers):
            self._start_worker()

    def run(self, rows: Iterator[Row], batch_size: int) -> Finished:
        window = BATCHES_A_WINDOW * self._size * batch_size
        unwritten: deque[_Slot] = deque()
        while True:
            while unwritten and (outcome := unwritten[0].outcome) is not None:
                yield unwritten.popleft().row, outcome
            if not self._waiting and len(unwritten) <= window:
                slots = [_Slot(row) for row in islice(rows, window)]
                unwritten += slots
                self._waiting += _batches(slots, batch_size, self._size)
            if not unwritten:
                return
            while self._idle and self._waiting:
                worker, batch = self._idle.popleft(), self._waiting.popleft()
                self._busy[worker.run.remote([slot.row for slot in batch.slots])] = worker, batch
            self._collect_one()

    def _start_worker(self) -> None:
        worker = self._actor.remote()
        self._busy[worker.load.remote(*self._recipe)] = worker, None

    def _collect_one(self) -> None:
        (call,), _ = ray.wait(list(self._busy))
        worker, batch = self._busy.pop(call)
        try:
            reply = ray.get(call)
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError as error:
            self._replace(worker, batch, error)
            return
        if batch is None:
            self._check_loaded(reply)
        else:
            for slot, outcome in zip(batch.slots, reply, strict=True):
                slot.outcome = outcome
        self._idle.append(worker)

    def _replace(self, worker: Any, batch: _Batch | None, error: Exception) -> None:
        if batch is None:
            deaths = self._deaths_loading = self._deaths_loading + 1
        else:
            deaths = batch.deaths = batch.deaths + 1
            self._waiting.appendleft(batch)
        if deaths > MAX_DEATHS + (batch is None) * self._size:
            raise failures.CommandError(
                "workers keep dying. If they lack memory, lower --ray-workers, --batch-size or "
                f"--memory; if they lack kvfork, install it on every machine. Ray says: {error}"
            )
        terminal.warn("a worker died; another takes its place and its rows")
        ray.kill(worker)
        self._start_worker()

    def _check_loaded(self, loaded: kvfork.ModelInfo | str) -> None:
        self._deaths_loading = 0
        if isinstance(loaded, str):
            raise failures.CommandError(f"on a worker: {loaded}")
        if loaded.fingerprint != self._expected.fingerprint:
            raise failures.CommandError(
                f"a worker has other files for {loaded.name}: copy the model to every machine, "
                "or name a commit with --revision"
            )
        if loaded.isa != self._expected.isa:
            terminal.warn(
                f"a worker computes with {loaded.isa} and this machine with {self._expected.isa}, "
                "so the last bits differ; KVFORK_ISA picks one code path"
            )


def _batches(slots: list[_Slot], most: int, workers: int) -> list[_Batch]:
    """Rows that start alike go together, and a short window still gives each worker some."""

    def start(slot: _Slot) -> list[str]:
        return [
            str(slot.row.fields.get(name)) for name in ("messages", "context", "prompt", "text")
        ]

    ordered, size = sorted(slots, key=start), min(most, math.ceil(len(slots) / workers)) or 1
    return [_Batch(ordered[first : first + size]) for first in range(0, len(ordered), size)]


@contextmanager
def open_pool(
    options: RayOptions, loader: ModelOptions, prepare: Prepare, expected: kvfork.ModelInfo
) -> Iterator[Pool]:
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints there, among the results.
        stack.callback(ray.shutdown)
        try:
            connect(options.address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            where = f"join Ray at {options.address}" if options.address else "start Ray"
            raise failures.CommandError(f"cannot {where}: {error}") from None
        with failures.blaming_flags([]):
            shares = share_out(options.workers, loader.threads, asdict(loader))
        terminal.note(
            f"running on {terminal.counted(shares.workers, 'worker')} "
            f"with {terminal.counted(shares.threads, 'core')} each"
        )
        yield Pool(loader, prepare, expected, shares)
