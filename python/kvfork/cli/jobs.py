"""What a file command does to each row, and how one process does it to many."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeAlias

import kvfork
from kvfork.cli import failures
from kvfork.cli.in_order import map_in_order
from kvfork.cli.tables import Record, Row

# A row's results, of which there is one at least, or why it has none.
Outcome: TypeAlias = Sequence[Record] | str
Finished: TypeAlias = Generator[tuple[Row, Outcome], None, None]

_SPARE_CACHE_BYTES = 32_000_000


@dataclass(frozen=True)
class Job:
    # Turns a row's fields into its results, or raises kvfork.Error. Called from many threads.
    work: Callable[[Mapping[str, Any]], Sequence[Record]]
    # All but the model and the row that decides a result. --resume compares it.
    identity: Any

    def outcome(self, row: Row) -> Outcome:
        try:
            return row.problem or self.work(row.fields)
        except kvfork.Error as error:
            return failures.in_flags(str(error))


# Checks the flags against a model and computes any prefix. Under --ray, each worker calls it too.
Prepare: TypeAlias = Callable[[kvfork.Model], Job]


def run_rows(model: kvfork.Model, job: Job, rows: Iterable[Row], at_once: int) -> Finished:
    with closing(map_in_order(job.outcome, rows, at_once)) as finished:
        for count, pair in enumerate(finished, start=1):
            yield pair
            if count % at_once == 0:
                _trim_cache(model)


def _trim_cache(model: kvfork.Model) -> None:
    """Finished rows are seldom of use again, yet they would fill the whole memory budget."""
    stats = model.stats()
    if stats.kv_bytes - stats.held_kv_bytes > max(_SPARE_CACHE_BYTES, model.info().weight_bytes):
        model.clear_cache()
