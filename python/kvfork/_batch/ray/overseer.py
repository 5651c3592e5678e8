"""Makes up for two ways in which Ray Data leaves a failed stage running.

It retries a batch that kills its worker for ever. And it only drops its handles to the workers,
which then keep their cores for as long as the caller's exception refers to one.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import kvfork

_MAX_TRIES = 4
_DISMISSAL_SECONDS = 30


class Overseer:
    """An actor that outlives a stage's workers, and takes no core."""

    def __init__(self) -> None:
        self._workers: list[Any] = []
        self._tries: Counter[int] = Counter()

    def enrol(self, worker: Any) -> None:
        self._workers.append(worker)

    def may_try(self, batch: int) -> bool:
        self._tries[batch] += 1
        return self._tries[batch] <= _MAX_TRIES

    def dismiss(self) -> bool:
        """Ends the workers, and says whether a batch had used up its tries."""
        for worker in self._workers:
            ray.kill(worker)
        return max(self._tries.values(), default=0) > _MAX_TRIES


@contextmanager
def overseeing() -> Iterator[Any]:
    """Yields the handle of an `Overseer`. An exception within ends the workers that enrolled."""
    # On the caller's machine, so that it is lost only together with the caller.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    overseer = ray.remote(num_cpus=0, scheduling_strategy=here)(Overseer).remote()
    try:
        yield overseer
    except BaseException as error:
        with suppress(ray.exceptions.RayError):  # The cluster's end must not hide the first error.
            if ray.get(overseer.dismiss.remote(), timeout=_DISMISSAL_SECONDS):
                raise kvfork.Error(
                    f"{_MAX_TRIES} workers died under the same rows. If they lack memory, lower "
                    'workers, batch_size or load={"memory": ...}'
                ) from error
        raise
    finally:
        ray.kill(overseer)
