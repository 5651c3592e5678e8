"""Runs the chosen parts. The tables go to stdout, and each result to stderr as it comes."""

import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

import click

from bench import (
    accuracy,
    drafting,
    growth,
    memory,
    options,
    page,
    restart,
    scaling,
    serving,
    soak,
    speed,
    workloads,
)
from bench.harness import CONTRACT, Harness
from bench.machine import measure_machine
from bench.report import Measurement, Timing, as_json, markdown, table_row
from bench.threads import cores_part, threads_part

DOCUMENT_PARTS = ["read", *workloads.ASKS]
OTHER_PARTS = {
    "batch": [speed.batch_part],
    "branch": [speed.branch_part],
    "avx2": [speed.avx2_part],
    "draft": [drafting.draft_part],
    "long": [speed.long_part],
    "families": [speed.families_part],
    "threads": [threads_part],
    "cores": [cores_part],
    "accuracy": [accuracy.accuracy_part],
    "restart": [restart.restart_part],
    "memory": [memory.memory_part],
    "top-p": [scaling.top_p_part],
    "ragged": [scaling.ragged_part],
    "rows": [scaling.rows_part],
    "parquet": [scaling.parquet_part],
    "candidates": [growth.candidates_part],
    "documents": [growth.documents_part],
    "library": [growth.library_part],
    "stored-files": [growth.stored_files_part],
    "branch-memory": [memory.branch_memory_part, scaling.candidates_part],
    "http": [serving.http_part],
    "soak": [soak.soak_part],
}
ALL_PARTS = [*DOCUMENT_PARTS, *OTHER_PARTS]


def run_parts(harness: Harness, parts: Collection[str]) -> Iterator[Measurement]:
    if any(part in parts for part in DOCUMENT_PARTS):
        yield from speed.document_parts(harness, parts)
    for part, measurements in OTHER_PARTS.items():
        if part in parts:
            for measure in measurements:
                yield from measure(harness)


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(ALL_PARTS))
@options.tools
@options.models
@options.threads
@click.option("--repeats", default=3, type=click.IntRange(1), help="Runs of each timing.")
@click.option(
    "--text",
    default=CONTRACT,
    show_default="examples/contract.txt",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A UTF-8 text of at least 1,024 tokens, for `accuracy`.",
)
@click.option(
    "--json",
    "json_path",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="A file that gets the results as they come.",
)
@options.page
def main(
    parts: tuple[str, ...],
    tools: Path,
    models: Path,
    threads: int | None,
    repeats: int,
    text: Path,
    json_path: Path | None,
    page_path: Path | None,
) -> None:
    """Measures the machine's ceilings, and then the named parts, or all of them."""
    # These parts are about the processor, in every process that they start. bench.card has GPUs.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    machine = measure_machine(tools, threads)
    harness = Harness(models, machine.threads, repeats, tools, text)
    results: list[Measurement] = []

    def save() -> None:
        if json_path:
            json_path.write_text(as_json(machine, repeats, results))

    save()
    for result in run_parts(harness, parts or ALL_PARTS):
        print(table_row(result.cells(machine.ceilings)), file=sys.stderr)
        results.append(result)
        save()

    machine = machine.at_its_best(measure_machine(tools, threads))
    save()
    print(file=sys.stderr)
    print(markdown(machine, repeats, results))
    if page_path:  # It has the workloads' times already, beside the other engines'.
        figures = [result for result in results if not isinstance(result, Timing)]
        page.fill(page_path, "bench", markdown(machine, repeats, figures))


if __name__ == "__main__":
    main()
