"""Runs the chosen parts. The tables go to stdout, and each result to stderr as it comes."""

import sys
from collections.abc import Collection, Iterator
from pathlib import Path

import click

from bench import memory, restart, scaling, speed
from bench.harness import Harness
from bench.machine import measure_machine
from bench.report import Figure, Timing, markdown, table_row

DOCUMENT_PARTS = ["read", *speed.ASK_PARTS]
OTHER_PARTS = {
    "batch": [speed.batch_part],
    "branch": [speed.branch_part],
    "restart": [restart.restart_part],
    "memory": [memory.memory_part],
    "top-p": [scaling.top_p_part],
    "ragged": [scaling.ragged_part],
    "rows": [scaling.rows_part],
    "branch-memory": [memory.branch_memory_part, scaling.candidates_part],
}
ALL_PARTS = [*DOCUMENT_PARTS, *OTHER_PARTS]


def run_parts(harness: Harness, parts: Collection[str]) -> Iterator[Timing | Figure]:
    if any(part in parts for part in DOCUMENT_PARTS):
        yield from speed.document_parts(harness, parts)
    for part, measurements in OTHER_PARTS.items():
        if part in parts:
            for measure in measurements:
                yield from measure(harness)


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(ALL_PARTS))
@click.option(
    "--ceilings",
    "tool",
    required=True,
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    help="The kvfork_ceilings program.",
)
@click.option(
    "--models",
    default="build/bench-models",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the random models are kept: 2.5 GB, and 6.4 GB more for `memory`.",
)
@click.option("--threads", type=click.IntRange(1, 4096), help="[default: all cores]")
@click.option("--repeats", default=3, type=click.IntRange(1), help="Runs of each timing.")
def main(
    parts: tuple[str, ...], tool: Path, models: Path, threads: int | None, repeats: int
) -> None:
    """Measures the machine's ceilings, and then the named parts, or all of them."""
    machine = measure_machine(tool, threads)
    results = []
    for result in run_parts(Harness(models, machine.threads, repeats), parts or ALL_PARTS):
        print(table_row(result.cells(machine.ceilings)), file=sys.stderr)
        results.append(result)

    machine = machine.at_its_best(measure_machine(tool, threads))
    print(file=sys.stderr)
    print(markdown(machine, repeats, results))


if __name__ == "__main__":
    main()
