"""What the machine is, and what it can do."""

import json
import platform
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.limit import Ceilings


@dataclass(frozen=True)
class Machine:
    processor: str
    isa: str
    threads: int
    ceilings: Ceilings
    busy: bool  # Whether other programs were using the cores.

    def at_its_best(self, later: "Machine") -> "Machine":
        """A slow moment lowers a ceiling, which would flatter every share, so the higher counts."""
        ceilings = self.ceilings.highest(later.ceilings)
        return replace(self, ceilings=ceilings, busy=self.busy or later.busy)


def measure_machine(tools: Path, threads: int | None, only: str | None = None) -> Machine:
    """Each ceiling is that of the best instruction for its format, or of the one named `only`."""
    command = [str(tools.resolve() / "kvfork_ceilings")] + (
        [] if threads is None else [str(threads)]
    )
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    counted = [each for each in found["instructions"] if only in (None, each["name"])]
    ceilings = ceilings_of(counted, found["memory"])
    return Machine(_processor(), found["isa"], found["threads"], ceilings, found["busy"])


def ceilings_of(instructions: Sequence[Mapping[str, Any]], memory: float) -> Ceilings:
    def best(*formats: str) -> float:
        return max(each["rate"] for each in instructions if each["format"] in formats)

    # float32's instructions multiply the narrower formats too, and may be the faster.
    return Ceilings(
        best("float32"),
        best("float32", "bfloat16"),
        best("float32", "int8"),
        memory,
        best("float32", "int8", "narrow"),
    )


def _processor() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if "model name" not in fields:
        return platform.machine()
    # Virtual machines often give a bare brand; the numbers tell the generation.
    numbers = [f"{key} {fields[key]}" for key in ("cpu family", "model") if key in fields]
    return fields["model name"] + (f" ({', '.join(numbers)})" if numbers else "")
