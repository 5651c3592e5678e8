"""What the machine is, and what it can do."""

import json
import platform
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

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


def measure_machine(tool: Path, threads: int | None) -> Machine:
    command = [str(tool.resolve())] + ([] if threads is None else [str(threads)])
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    ceilings = Ceilings(found["float32"], found["bfloat16"], found["int8"], found["memory"])
    return Machine(_processor(), found["isa"], found["threads"], ceilings, found["busy"])


def _processor() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if "model name" not in fields:
        return platform.machine()
    # Virtual machines often give a bare brand; the numbers tell the generation.
    numbers = [f"{key} {fields[key]}" for key in ("cpu family", "model") if key in fields]
    return fields["model name"] + (f" ({', '.join(numbers)})" if numbers else "")
