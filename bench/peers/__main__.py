"""Runs each engine on each row. The table goes to stdout, and each result to stderr as it comes."""

import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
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
from bench.peers.suite import Group, Parts, groups


def jobs_for(
    run: Run, engines: Collection[str], harness: Harness, peers: Installation
) -> Iterator[tuple[str, Job]]:
    """What the run lacks. Engines take turns, so that a drift in speed falls on them all."""

    def trial(engine: str, dtype: str, parts: Parts, names: list[str]) -> Trial:
        model = peers.model(engine, harness.model_source(parts.shape), dtype)
        tasks = parts.tasks()
        return Trial(model, {name: tasks[name] for name in names})

    for group in groups(run.smoke):
        for dtype in group.dtypes:
            for engine in engines:
                if names := _missing_parts(run, engine, dtype, group):
                    probe = trial(engine, dtype, group.probe, names)
                    measured = trial(engine, dtype, group.measured, names)
                    driver = ENGINES[engine].driver
                    yield engine, Job(driver, dtype, harness.threads, probe, measured)


def _missing_parts(run: Run, engine: str, dtype: str, group: Group) -> list[str]:
    """All that the engine can do of the group, or none: its parts need each other."""
    leaves_out = ENGINES[engine].leaves_out
    names = [name for name in group.measured.works if name not in leaves_out]
    done = all(engine in run.results_for(name, dtype) for name in names)
    return [] if done or dtype in leaves_out else names


@click.command(context_settings={"show_default": True})
@click.argument("engines", nargs=-1, type=click.Choice(list(ENGINES)))
@options.ceilings
@options.models
@options.threads
@options.page
@options.peers
@click.option("--resume", is_flag=True, help="Keep the last run's results, and run what it lacks.")
@options.smoke
def main(
    engines: tuple[str, ...],
    tool: Path,
    models: Path,
    threads: int | None,
    page_path: Path | None,
    folder: Path,
    resume: bool,
    smoke: bool,
) -> None:
    """Runs the named engines, or all of them. With --resume, the named ones run again."""
    saved = folder / ("smoke.json" if smoke else "results.json")
    if resume and not saved.exists():
        raise click.UsageError(f"There is no run to resume in {saved}. Leave out --resume.")
    run = Run.load(saved) if resume else Run(measure_machine(tool, threads), smoke)
    run.results = [result for result in run.results if result.engine not in engines]
    threads = run.machine.threads

    peers, faults = Installation(folder), []
    # Every model is converted before anything is timed.
    jobs = list(jobs_for(run, engines or ENGINES, Harness(models, threads, 1, tool), peers))
    for engine, job in jobs:
        try:
            for result in perform(engine, job, peers):
                run.results.append(result)
                run.save(saved)
        except ChildProcessError as error:
            print(error, file=sys.stderr)
            faults.append(str(error))
    if jobs:
        run = replace(run, machine=run.machine.at_its_best(measure_machine(tool, threads)))
        run.save(saved)

    print(text := table.markdown(run))
    if page_path and not smoke:
        picture = page_path.with_suffix(".svg")
        picture.write_text(chart.svg(run))
        caption = "Each engine's share of the limit; the table below has the figures"
        page.fill(page_path, "peers", f"![{caption}]({picture.name})\n\n{text}")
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
