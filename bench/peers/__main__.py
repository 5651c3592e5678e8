"""Runs each engine on each row. The table goes to stdout, and each result to stderr as it comes."""

import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import click

from bench import options, page
from bench.harness import Harness
from bench.machine import measure_machine
from bench.peers import chart, table
from bench.peers.engines import ENGINES, OURS, Installation
from bench.peers.job import Job, Trial
from bench.peers.process import perform
from bench.peers.results import Run
from bench.peers.suite import Parts, groups


def jobs_for(
    run: Run, engines: Collection[str], harness: Harness, peers: Installation
) -> Iterator[tuple[str, Job]]:
    """What the run lacks. Engines take turns, so that a drift in speed falls on them all."""

    def trial(engine: str, dtype: str, parts: Parts, names: list[str]) -> Trial:
        model = peers.model(engine, harness.model_source(parts.shape), dtype)
        tasks = parts.tasks()
        return Trial(model, {name: tasks[name] for name in names})

    for group in groups(run.smoke):
        for dtype, round_, engine in product(group.dtypes, range(harness.repeats), engines):
            if engine not in group.engines:
                continue
            leaves_out = ENGINES[engine].leaves_out
            names = [name for name in group.measured.works if not {name, dtype} & {*leaves_out}]
            # An engine runs all that it can of the group, or none: the parts need each other.
            if any(len(run.rounds_of(engine, name, dtype)) <= round_ for name in names):
                probe = trial(engine, dtype, group.probe, names)
                measured = trial(engine, dtype, group.measured, names)
                yield engine, Job(ENGINES[engine].driver, dtype, harness.threads, probe, measured)


def with_settings(job: Job, engine: str, run: Run) -> Job:
    """Only the first round probes."""
    earlier = {part: run.rounds_of(engine, part, job.dtype) for part in job.measured.tasks}
    if not all(earlier.values()):
        return job
    return replace(job, settings={part: rounds[0].setting for part, rounds in earlier.items()})


@click.command(context_settings={"show_default": True})
@click.argument("engines", nargs=-1, type=click.Choice(list(ENGINES)))
@options.tools
@options.models
@options.threads
@options.page
@options.peers
@click.option("--resume", is_flag=True, help="Keep the last run's results, and run what it lacks.")
@click.option("--rounds", default=2, type=click.IntRange(1), help="Runs of each engine, in turns.")
@options.smoke
def main(
    engines: tuple[str, ...],
    tools: Path,
    models: Path,
    threads: int | None,
    page_path: Path | None,
    folder: Path,
    resume: bool,
    rounds: int,
    smoke: bool,
) -> None:
    """Runs the named engines, or all of them. With --resume, the named ones run again."""
    saved = folder / ("smoke.json" if smoke else "results.json")
    if resume and not saved.exists():
        raise click.UsageError(f"There is no run to resume in {saved}. Leave out --resume.")
    earlier = Run.load(saved) if resume else None
    machine = measure_machine(tools, earlier.machine.threads if earlier else threads)
    run = earlier or Run(replace(machine, busy=False), smoke)
    run.results = [result for result in run.results if result.engine not in engines]
    threads, kept = machine.threads, len(run.results)

    peers, faults = Installation(folder), []
    # Every model is converted before anything is timed.
    harness = Harness(models, threads, rounds, tools)
    jobs = list(jobs_for(run, engines or ENGINES, harness, peers))
    for engine, job in jobs:
        try:
            for result in perform(engine, with_settings(job, engine, run), peers):
                run.results.append(replace(result, busy=machine.busy))
                run.save(saved)
        except ChildProcessError as error:
            print(error, file=sys.stderr)
            faults.append(str(error))
    if jobs:
        machine = machine.at_its_best(measure_machine(tools, threads))
        run.results[kept:] = [replace(each, busy=machine.busy) for each in run.results[kept:]]
        run.machine = run.machine.at_its_best(replace(machine, busy=False))
        run.save(saved)

    print(text := table.markdown(run))
    if page_path and not smoke:
        kind = re.sub(r"\W+", "-", f"{run.machine.processor} {threads}".lower())
        picture = page_path.with_name(f"{page_path.stem}-{kind}.svg")
        picture.write_text(chart.svg(run))
        caption = "Each engine's share of the limit; the table below has the figures"
        section = f"### {run.machine.processor}\n\n![{caption}]({picture.name})\n\n{text}"
        page.fill(page_path, f"peers {kind}", section, within="peers")
    faults += [
        f"{engine} and {OURS} gave other tokens in {row.part}, {row.dtype}."
        for row in run.rows()
        for engine in row.results
        if table.disagrees(row, engine)
    ]
    if faults:
        raise click.ClickException("\n".join(faults))


if __name__ == "__main__":
    main()
