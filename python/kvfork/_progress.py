"""A progress bar on stderr, for work that turns out to be long."""

import sys
import time
from typing import Any

from kvfork._arguments import as_flag

_QUIET_SECONDS = 1.0


class ProgressBar:
    """`wanted` is a call's `progress=`. Short work never pays for importing tqdm."""

    def __init__(self, wanted: bool | None, label: str, unit: str) -> None:
        if wanted is None:
            self.enabled = sys.stderr is not None and sys.stderr.isatty()
        else:
            self.enabled = as_flag("progress", wanted)
        self._shown_from = time.monotonic() + (0 if wanted else _QUIET_SECONDS)
        self._label = label
        self._unit = unit
        self._bar: Any = None

    def update(self, done: int, total: int) -> None:
        if not self.enabled or time.monotonic() < self._shown_from:
            return
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._label,
                total=total,
                initial=done,
                unit=self._unit,
                unit_scale=True,
                leave=False,
            )
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        self.enabled = False
        if self._bar is not None:
            self._bar.close()

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
