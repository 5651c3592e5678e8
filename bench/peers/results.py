"""A run's results, and the file that keeps them as they come."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.limit import Ceilings, limit_seconds
from bench.machine import Machine
from bench.peers.engines import ENGINES, OURS
from bench.peers.suite import groups

_FEWEST_TO_COMPARE = 16


@dataclass(frozen=True)
class Result:
    engine: str
    version: str
    part: str
    dtype: str
    seconds: float
    tokens: list[list[int]]
    setting: dict[str, Any]
    probes: list[dict[str, Any]]
    failed: list[dict[str, Any]] = field(default_factory=list)  # Settings that gave no probe.
    busy: bool = False  # Whether other programs had the cores as its sitting began or ended.


@dataclass(frozen=True)
class Row:
    part: str
    dtype: str
    limit: float
    results: dict[str, Result]  # By engine.

    def agreement(self, engine: str) -> float | None:
        """The share of an engine's tokens that are kvfork's too, if there are enough to tell."""
        if OURS not in self.results:
            return None
        theirs, ours = self._comparable(engine), self._comparable(OURS)
        if len(ours) < _FEWEST_TO_COMPARE:
            return None
        return sum(a == b for a, b in zip(theirs, ours, strict=True)) / len(ours)

    def _comparable(self, engine: str) -> list[int]:
        # Two generations part for good at their first near tie, so only first tokens count.
        count = None if self.part in ("branch", "beams") else 1
        return [token for tokens in self.results[engine].tokens for token in tokens[:count]]


@dataclass
class Run:
    machine: Machine
    smoke: bool
    results: list[Result] = field(default_factory=list)

    def rows(self) -> list[Row]:
        found = []
        for group in groups(self.smoke):
            for dtype in group.dtypes:
                for part, work in group.measured.works.items():
                    shape = group.measured.shape
                    limit = limit_seconds(work.steps(), shape, dtype, self.machine.ceilings)
                    if results := self.results_for(part, dtype):
                        found.append(Row(part, dtype, limit, results))
        return found

    def results_for(self, part: str, dtype: str) -> dict[str, Result]:
        """Each engine's fastest."""
        timed = {engine: self.rounds_of(engine, part, dtype) for engine in ENGINES}
        return {
            engine: min(all_, key=lambda r: r.seconds) for engine, all_ in timed.items() if all_
        }

    def rounds_of(self, engine: str, part: str, dtype: str) -> list[Result]:
        return [r for r in self.results if (r.engine, r.part, r.dtype) == (engine, part, dtype)]

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Run":
        saved = json.loads(path.read_text())
        ceilings = Ceilings(**saved["machine"]["ceilings"])
        machine = Machine(**saved["machine"] | {"ceilings": ceilings})
        return cls(machine, saved["smoke"], [Result(**result) for result in saved["results"]])
