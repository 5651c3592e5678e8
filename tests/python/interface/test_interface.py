"""What is released must go on working, so released.txt lists it: names, flags and routes.

To record an addition, run `python tests/python/interface/listing.py` and commit released.txt. That
refuses to drop or alter a line. Edit one by hand only for a change that breaks no caller.
"""

import subprocess
import sys

import listing
import pytest

BEFORE = {"load()": ["1: model (required)", "dtype = 'auto'"], "close()": []}


def test_the_interface_is_the_released_one():
    # In a process of its own, which has stand-ins for Ray and lm-evaluation-harness.
    now = listing.parse(subprocess.check_output([sys.executable, listing.__file__, "-"], text=True))
    released = listing.released()
    assert listing.breaks(released, now) == []
    assert now == released, f"record what is new with: python {listing.__file__}"


@pytest.mark.parametrize(
    ("items", "broken"),
    [
        (["1: model (required)"], "load(): lost dtype = 'auto'"),
        (["1: model (required)", "dtype = 'int8'"], "load(): lost dtype = 'auto'"),
        (["2: model (required)", "dtype = 'auto'"], "load(): lost 1: model (required)"),
        ([*BEFORE["load()"], "device (required)"], "load(): now needs device (required)"),
        (None, "load(): lost"),
    ],
)
def test_a_loss_or_a_change_is_a_break(items, broken):
    now = {"close()": []} | ({} if items is None else {"load()": items})
    assert broken in listing.breaks(BEFORE, now)


def test_an_addition_is_no_break():
    now = BEFORE | {"close()": ["wait = True"], "open()": ["1: path (required)"]}
    assert listing.breaks(BEFORE, now) == []
