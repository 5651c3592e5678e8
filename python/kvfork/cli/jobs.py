"""What a file command does to each row, and how one process does it to many."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import kvfork
from kvfork._batch.runner import map_in_order
from kvfork.cli import failures
from kvfork.cli.tables import Record, Row

# A row's results, of which there is one at least, or why it has none.
Outcome: TypeAlias = Sequence[Record] | str
Finished: TypeAlias = Generator[tuple[Row, Outcome], None, None]


@dataclass(frozen=True)
class Job:
    # Turns a row's fields into its results, or raises kvfork.Error. Called from many threads.
    work: Callable[[Mapping[str, Any]], Sequence[Record]]
    # All but the model and the row that decides a result. --resume compares it.
    identity: Any
    # A row's fields, as --resume compares them.
    keyed: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    # Other identities under which equal keyed fields have equal results.
    synonyms: Sequence[Any] = ()

    def outcome(self, row: Row) -> Outcome:
        try:
            return row.problem or self.work(row.fields)
        except kvfork.Error as error:
            return failures.in_flags(str(error))


# Checks the flags against a model and computes any prefix. Under --ray, each worker calls it too.
Prepare: TypeAlias = Callable[[kvfork.Model], Job]


def run_rows(job: Job, rows: Iterable[Row], at_once: int) -> Finished:
    return map_in_order(job.outcome, rows, at_once)
