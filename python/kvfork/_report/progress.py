"""Reports on long work: with a bar on stderr, or to the caller's function."""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from kvfork._input.arguments import plain, refuse

Progress: TypeAlias = bool | Callable[[int, int], object] | None

_QUIET_SECONDS = 1.0


def as_progress(value: object) -> Progress:
    wanted: Progress = plain(value)
    if not (wanted is None or isinstance(wanted, bool) or callable(wanted)):
        refuse("progress", value, "True, False, or a function of (done, total)")
    return wanted


class ProgressBar(AbstractContextManager["ProgressBar"]):
    """`wanted` is a call's `progress=`. Short work never pays for importing tqdm."""

    def __init__(self, wanted: Progress, label: str, unit: str) -> None:
        wanted = as_progress(wanted)
        self._report = wanted if callable(wanted) else None
        if wanted is None:
            self.enabled = sys.stderr is not None and sys.stderr.isatty()
        else:
            self.enabled = bool(wanted)
        self._shown_from = time.monotonic() + (0 if wanted else _QUIET_SECONDS)
        self._look: dict[str, Any] = {"desc": label, "unit": unit, "unit_scale": True}
        self._bar: Any = None

    def update(self, done: int, total: int) -> None:
        if self._report is not None:
            self._report(done, total)
            return
        if not self.enabled or time.monotonic() < self._shown_from:
            return
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(total=total, initial=done, leave=False, **self._look)
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        """Takes the bar off the screen. A function goes on hearing of the work."""
        self.enabled = self._report is not None
        if self._bar is not None:
            self._bar.close()

    def __exit__(self, *exception: object) -> None:
        self.close()
