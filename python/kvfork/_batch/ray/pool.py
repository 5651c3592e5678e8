"""Actors that each load the model, and run the rows that they are sent.

Rows are sorted a window at a time, so memory stays flat and results come as they are made.
Ray's own pools will not do: they retry a batch that kills its worker for ever, or tie it to a
worker that waits for a machine.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import ray

from kvfork._batch import runner
from kvfork._batch.ray.plan import Plan
from kvfork.errors import Error
from kvfork.model import Model
from kvfork.results import ModelInfo

# Takes threads=.
Load: TypeAlias = Callable[..., Model]
# Called once in each worker, for the work that it does on each row.
Prepare: TypeAlias = Callable[[Model], Callable[[Any], Any]]

BATCHES_A_WINDOW = 8  # For each worker.
_MAX_DEATHS = 3  # For one batch, or in a row while loading.


class Worker:
    def start(self, load: Load, prepare: Prepare, plan: Plan) -> ModelInfo:
        plan.limit_this_worker()
        self._model = load(threads=plan.threads)
        self._work = prepare(self._model)
        return self._model.info()

    def run(self, rows: list[Any]) -> list[Any]:
        return [result for _, result in runner.run(self._work, rows, len(rows))]


@dataclass
class _Slot:
    row: Any
    result: Any = None


@dataclass
class _Batch:
    slots: list[_Slot]
    deaths: int = 0


class Pool:
    """A worker gets rows only once it has loaded, so one that waits for a machine delays none."""

    def __init__(
        self,
        plan: Plan,
        load: Load,
        prepare: Prepare,
        warn: Callable[[str], None],
        expected: ModelInfo | None = None,
    ) -> None:
        """Every worker must load the `expected` model: by default, what the first one does."""
        self._recipe = load, prepare, plan
        self._warn = warn
        self._expected = expected
        self._size = plan.workers
        self._actor: Any = ray.remote(num_cpus=plan.threads, num_gpus=plan.gpus)(Worker)
        self._workers: list[Any] = []
        self._idle: deque[Any] = deque()
        self._busy: dict[Any, tuple[Any, _Batch | None]] = {}  # By call; no batch while loading.
        self._waiting: deque[_Batch] = deque()
        self._deaths_loading = 0
        for _ in range(plan.workers):
            self._start_worker()

    def run(
        self, rows: Iterator[Any], batch_size: int, key: Callable[[Any], Any]
    ) -> Generator[tuple[Any, Any], None, None]:
        """As `runner.run`. Rows that `key` sorts side by side go to one worker."""
        window = BATCHES_A_WINDOW * self._size * batch_size
        unfinished: deque[_Slot] = deque()
        while True:
            while unfinished and unfinished[0].result is not None:
                slot = unfinished.popleft()
                yield slot.row, slot.result
            if not self._waiting and len(unfinished) <= window:
                slots = [_Slot(row) for row in islice(rows, window)]
                unfinished += slots
                slots.sort(key=lambda slot: key(slot.row))
                # A short window still gives each worker some.
                size = min(batch_size, math.ceil(len(slots) / self._size)) or 1
                self._waiting += (_Batch(slots[i : i + size]) for i in range(0, len(slots), size))
            if not unfinished:
                return
            while self._idle and self._waiting:
                worker, batch = self._idle.popleft(), self._waiting.popleft()
                self._busy[worker.run.remote([slot.row for slot in batch.slots])] = worker, batch
            self._collect_one()

    def close(self) -> None:
        """Left alone, a worker would keep its cores while an exception's frames refer to it."""
        for worker in self._workers:
            ray.kill(worker)

    def _start_worker(self) -> None:
        self._workers.append(worker := self._actor.remote())
        self._busy[worker.start.remote(*self._recipe)] = worker, None

    def _collect_one(self) -> None:
        (call,), _ = ray.wait(list(self._busy))
        worker, batch = self._busy.pop(call)
        try:
            reply = ray.get(call)
        except ray.exceptions.RayTaskError as error:
            if batch is None:
                raise Error(f"a worker could not start: {error.cause}") from error
            raise
        except ray.exceptions.RayError as error:
            self._replace(worker, batch, error)
            return
        if batch is None:
            self._check_loaded(reply)
        else:
            for slot, result in zip(batch.slots, reply, strict=True):
                slot.result = result
        self._idle.append(worker)

    def _replace(self, worker: Any, batch: _Batch | None, error: Exception) -> None:
        if batch is None:
            deaths = self._deaths_loading = self._deaths_loading + 1
        else:
            deaths = batch.deaths = batch.deaths + 1
            self._waiting.appendleft(batch)
        if deaths > _MAX_DEATHS + (batch is None) * self._size:
            raise Error(
                f"{deaths} workers died {'under the same rows' if batch else 'while loading'}. If "
                "they lack memory, use fewer workers, smaller batches or a lower memory=; if they "
                f"lack kvfork, install it on every machine. Ray says: {error}"
            )
        self._warn("a worker died; another takes its place and its rows")
        ray.kill(worker)
        self._start_worker()

    def _check_loaded(self, loaded: ModelInfo) -> None:
        self._deaths_loading = 0
        expected = self._expected = self._expected or loaded
        if loaded.fingerprint != expected.fingerprint:
            raise Error(
                f"a worker has other files for {loaded.name}: copy the model to every machine, "
                "or name a commit with revision="
            )
        if loaded.numerics != expected.numerics:
            self._warn(
                f"a worker computes with {loaded.isa} and another machine with {expected.isa}, "
                "so the last bits differ; KVFORK_ISA picks one code path"
            )
