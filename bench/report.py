"""The results, and their Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench.limit import Ceilings, Step, limit_seconds
from bench.machine import Machine
from bench.shapes import Shape

TARGET_SHARE = 0.6


@dataclass(frozen=True)
class Timing:
    """A time to set against the limit."""

    part: str
    shape: Shape
    dtype: str
    steps: Sequence[Step]
    seconds: float

    def cells(self, ceilings: Ceilings) -> list[str]:
        limit = limit_seconds(self.steps, self.shape, self.dtype, ceilings)
        share = limit / self.seconds
        figures = [f"{self.seconds:.2f}", f"{limit:.2f}", f"{share:.1%}"]
        target = _verdict(f"{TARGET_SHARE:.0%}", share >= TARGET_SHARE)
        return [f"`{self.part}`", self.shape.name, self.dtype, *figures, target]


@dataclass(frozen=True)
class Figure:
    """Any other measurement, with the most that it may be."""

    part: str
    what: str
    value: float
    at_most: float
    form: str  # How to print the two, for str.format.
    basis: str  # The measurements behind the value.

    def cells(self, ceilings: Ceilings) -> list[str]:
        target = _verdict(self.form.format(self.at_most), self.value <= self.at_most)
        return [f"`{self.part}`", self.what, self.form.format(self.value), target, self.basis]


_HEADINGS = {
    Timing: ["part", "model", "dtype", "seconds", "limit", "share of the limit", "at least"],
    Figure: ["part", "figure", "value", "at most", "from"],
}


def markdown(machine: Machine, repeats: int, results: Sequence[Timing | Figure]) -> str:
    ceilings = machine.ceilings
    lines = [
        f"{machine.processor}, {machine.threads} threads, code path {machine.isa}.",
        f"Ceilings: {ceilings.float32 / 1e9:,.0f} G op/s in float32,"
        f" {ceilings.bfloat16 / 1e9:,.0f} in bfloat16, and {ceilings.memory / 1e9:.1f} GB/s.",
        f"Repeats: {repeats}, of which the fastest counts.",
    ]
    if machine.busy:
        lines.append("**Other programs were using the cores, so these figures are unreliable.**")
    for kind, headings in _HEADINGS.items():
        if rows := [result.cells(ceilings) for result in results if isinstance(result, kind)]:
            lines += ["", *map(table_row, [headings, ["---"] * len(headings), *rows])]
    return "\n".join(lines)


def table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _verdict(target: str, met: bool) -> str:
    return target if met else f"{target} **(missed)**"
