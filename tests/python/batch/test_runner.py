import itertools
import threading
from contextlib import closing

import pytest

import kvfork
from kvfork._batch.runner import LEAD, run

PATIENCE = 30  # Seconds. Only a failing test waits for it.


def test_the_batch_is_full_from_the_start():
    all_in_flight = threading.Barrier(8, timeout=PATIENCE)
    results = list(run(lambda _: all_in_flight.wait(), range(32), batch_size=8))
    assert [item for item, _ in results] == list(range(32))


def test_a_rows_error_takes_its_place_and_a_bug_ends_the_run():
    def work(row):
        if row == 1:
            raise kvfork.InputError("no good")
        return 6 // (3 - row)

    results = run(work, range(5), batch_size=2)
    assert [str(result) for _, result in itertools.islice(results, 3)] == ["2", "no good", "6"]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_work_goes_on_past_a_slow_item_but_only_so_far():
    read, lead_is_used = [], threading.Event()

    def work(item):
        if item == 2 * LEAD - 1:
            lead_is_used.set()
        return item > 0 or lead_is_used.wait(PATIENCE)

    endless = (read.append(item) or item for item in itertools.count())
    with closing(run(work, endless, batch_size=2)) as results:
        assert next(results) == (0, True)
        assert len(read) <= 2 * LEAD + 1


def test_a_failing_source_loses_none_of_the_results_before_it():
    def items():
        yield from range(5)
        raise OSError("unplugged")

    results = run(str, items(), batch_size=3)
    assert [result for _, result in itertools.islice(results, 5)] == list("01234")
    with pytest.raises(OSError, match="unplugged"):
        next(results)
