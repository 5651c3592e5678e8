"""Times the six workloads on a GPU, in kvfork and in transformers.

The table goes to stdout, and each result to stderr as it comes. scripts/bench-cuda.sh runs this.
"""

import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import click

import kvfork
from bench import options
from bench.harness import model_source
from bench.peers.engines import ENGINES, OURS, Installation
from bench.peers.job import Job, Trial
from bench.peers.process import perform
from bench.peers.results import Result, Row
from bench.peers.suite import groups
from bench.peers.table import disagrees
from bench.report import table, verdict
from bench.shapes import GPT2

PEER = "transformers"
# How many times as fast as the peer kvfork should be.
GOALS = {"read": 1, "ask1": 1, "ask16": 3, "ask64": 3, "batch": 3, "branch": 3}
_HEADINGS = ["part", "dtype", OURS, PEER, "times as fast", "goal", "same tokens", f"{PEER} used"]


@dataclass(frozen=True)
class CardInstallation(Installation):
    """The peer's torch is built for CUDA, so it has an environment of its own."""

    def python(self, engine: str) -> str:
        return super().python(engine if engine == OURS else f"{engine}-cuda")


def trials(parts: Collection[str], models: Path, smoke: bool) -> Iterator[tuple[str, Trial]]:
    """With their dtypes. The questions need their document, so `read` comes with any of them."""
    for group in groups(smoke):
        tasks = group.measured.tasks()
        if any(part in parts for part in tasks):
            chosen = {part: task for part, task in tasks.items() if part in (*parts, "read")}
            trial = Trial(model_source(group.measured.shape, models), chosen)
            yield from ((dtype, trial) for dtype in group.dtypes if dtype != "int8")


def cells(row: Row) -> list[str]:
    ours, theirs = row.results[OURS], row.results[PEER]
    # Every setting of the peer ran the whole of the work, so the best of them all counts.
    tried = [(probe["seconds"], probe["setting"]) for probe in theirs.probes]
    seconds, setting = min([(theirs.seconds, theirs.setting), *tried], key=lambda run: run[0])
    lead, agreement = seconds / ours.seconds, row.agreement(PEER)
    return [
        f"`{row.part}`",
        row.dtype,
        f"{ours.seconds:.3f}",
        f"{seconds:.3f}",
        f"{lead:.2f}",
        verdict(str(GOALS[row.part]), lead >= GOALS[row.part]),
        "" if agreement is None else f"{agreement:.0%}",
        "; ".join(f"{name}: {value}" for name, value in setting.items()),
    ]


def markdown(card: str, repeats: int, rows: list[Row]) -> str:
    versions = "; ".join(f"{name} ({result.version})" for name, result in rows[0].results.items())
    return "\n".join(
        [
            f"{card}. Seconds, from the fastest of {repeats} runs.",
            "",
            *table(_HEADINGS, map(cells, rows)),
            "",
            f"Versions: {versions}.",
        ]
    )


def describe(device: str) -> str:
    info = kvfork.system_info()
    if device not in info.devices:
        problem = info.unusable_devices.get(device) or info.unusable_devices.get("cuda")
        raise click.ClickException(
            f"{device} cannot be used. {problem or 'There is no such card.'}"
        )
    return info.gpus.get(device, "The processor")


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(GOALS)))
@options.models
@click.option("--device", default="cuda:0", help="cpu only tries the benchmark itself.")
@click.option("--repeats", default=3, type=click.IntRange(2), help="The first warms the card up.")
@options.peers
@click.option("--prepare", is_flag=True, help="Only download and make the models.")
@options.smoke
def main(
    parts: tuple[str, ...],
    models: Path,
    device: str,
    repeats: int,
    folder: Path,
    prepare: bool,
    smoke: bool,
) -> None:
    """Runs the named parts, or all six, on one card."""
    if prepare:
        list(trials(parts or GOALS, models, smoke))
        kvfork.load(model_source(GPT2, models), device="cpu").close()
        return

    card, peers = describe(device), CardInstallation(folder)
    threads, rows, faults = kvfork.system_info().threads, [], []
    for dtype, trial in trials(parts or GOALS, models, smoke):
        results: dict[str, dict[str, Result]] = {part: {} for part in trial.tasks}
        for engine in (OURS, PEER):
            job = Job(ENGINES[engine].driver, dtype, threads, trial, trial, device, repeats)
            try:
                for result in perform(engine, job, peers):
                    results[result.part][engine] = result
            except ChildProcessError as error:  # Time on a card is short, so the rest still runs.
                print(error, file=sys.stderr)
                faults.append(str(error))
        rows += [Row(part, dtype, 0, both) for part, both in results.items() if len(both) == 2]

    if rows:
        print(markdown(card, repeats, rows))
    faults += [
        f"{PEER} and {OURS} gave other tokens in {row.part}, {row.dtype}."
        for row in rows
        if disagrees(row, PEER)
    ]
    if faults:
        raise click.ClickException("\n".join(faults))


if __name__ == "__main__":
    main()
