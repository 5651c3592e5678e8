"""The results, and their Markdown and JSON."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from bench.limit import Ceilings, Step, limit_seconds
from bench.machine import Machine
from bench.shapes import Shape


@dataclass(frozen=True)
class Timing:
    """A time to set against the limit."""

    part: str
    shape: Shape
    dtype: str
    steps: Sequence[Step]
    seconds: float
    target: float = 0.8
    own_ceilings: Ceilings | None = None  # Those of a code path other than the machine's best.

    def limit(self, ceilings: Ceilings) -> float:
        return limit_seconds(self.steps, self.shape, self.dtype, self.own_ceilings or ceilings)

    def share(self, ceilings: Ceilings) -> float:
        return self.limit(ceilings) / self.seconds

    def cells(self, ceilings: Ceilings) -> list[str]:
        share = self.share(ceilings)
        figures = [f"{self.seconds:.2f}", f"{self.limit(ceilings):.2f}", f"{share:.1%}"]
        target = verdict(f"{self.target:.0%}", share >= self.target)
        return [f"`{self.part}`", self.shape.name, self.dtype, *figures, target]

    def record(self, ceilings: Ceilings) -> dict[str, Any]:
        return {
            "part": self.part,
            "model": self.shape.name,
            "dtype": self.dtype,
            "seconds": self.seconds,
            "limit": self.limit(ceilings),
            "share": self.share(ceilings),
            "target": self.target,
            "met": self.share(ceilings) >= self.target,
        }


@dataclass(frozen=True)
class Figure:
    """Any other measurement, with the most that it may be, or the least."""

    part: str
    what: str
    value: float
    target: float | None
    form: str  # How to print the two, for str.format.
    basis: str  # The measurements behind the value.
    at_least: bool = False

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        return self.value >= self.target if self.at_least else self.value <= self.target

    def cells(self, ceilings: Ceilings | None = None) -> list[str]:
        target = ""
        if self.target is not None:
            bound = "at least" if self.at_least else "at most"
            target = verdict(f"{bound} {self.form.format(self.target)}", self.met)
        return [f"`{self.part}`", self.what, self.form.format(self.value), target, self.basis]

    def record(self, ceilings: Ceilings) -> dict[str, Any]:
        names = ("part", "what", "value", "target", "at_least", "met", "basis")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class ShareLost:
    """How far a share of the limit falls from one timing to another."""

    part: str
    what: str
    usual: Timing
    other: Timing
    target: float  # In percentage points.

    def figure(self, ceilings: Ceilings) -> Figure:
        usual, other = self.usual.share(ceilings), self.other.share(ceilings)
        basis = f"{usual:.1%} ({self.usual.seconds:.2f} s) and"
        basis += f" {other:.1%} ({self.other.seconds:.2f} s)"
        return Figure(self.part, self.what, 100 * (usual - other), self.target, "{:.1f}", basis)

    def cells(self, ceilings: Ceilings) -> list[str]:
        return self.figure(ceilings).cells(ceilings)

    def record(self, ceilings: Ceilings) -> dict[str, Any]:
        return self.figure(ceilings).record(ceilings)


Measurement = Timing | Figure | ShareLost

_HEADINGS = {
    Timing: ["part", "model", "dtype", "seconds", "limit", "share of the limit", "at least"],
    Figure | ShareLost: ["part", "figure", "value", "target", "from"],
}


def markdown(machine: Machine, repeats: int, results: Sequence[Measurement]) -> str:
    lines = [*machine_lines(machine), f"Repeats: {repeats}, of which the fastest counts."]
    for kind, headings in _HEADINGS.items():
        if rows := [r.cells(machine.ceilings) for r in results if isinstance(r, kind)]:
            lines += ["", *table(headings, rows)]
    return "\n".join(lines)


def as_json(machine: Machine, repeats: int, results: Sequence[Measurement]) -> str:
    records = [result.record(machine.ceilings) for result in results]
    run = {"machine": asdict(machine), "repeats": repeats, "results": records}
    return json.dumps(run, indent=2) + "\n"


def machine_lines(machine: Machine) -> list[str]:
    rates = machine.ceilings
    lines = [
        f"{machine.processor}, {machine.threads} threads, code path {machine.isa}.",
        f"Ceilings: {rates.float32 / 1e9:,.0f} G op/s in float32, {rates.bfloat16 / 1e9:,.0f} in"
        f" bfloat16, {rates.int8 / 1e9:,.0f} in int8,"
        f" {rates.narrow / 1e9:,.0f} with weights of up to 6 bits, and"
        f" {rates.memory / 1e9:.1f} GB/s.",
    ]
    if machine.busy:
        lines.append("**Other programs were using the cores, so these figures are unreliable.**")
    return lines


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    return list(map(table_row, [headings, ["---"] * len(headings), *rows]))


def table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def verdict(target: str, met: bool) -> str:
    return target if met else f"{target} **(missed)**"
