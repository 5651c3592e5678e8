"""A run as Markdown."""

from collections.abc import Iterator

from bench.peers.drivers.base import Setting
from bench.peers.engines import ENGINES, OURS
from bench.peers.results import Row, Run
from bench.report import machine_lines, table

# Rounding changes near ties, of which random weights and random texts have many. An engine that
# did other work would agree on next to nothing.
_LEAST_AGREEMENT = {"float32": 0.8, "bfloat16": 0.4, "int8": 0.1, "Q4_K_M": 0.1}
_BUSY = "† Other programs were using the cores as these runs began or ended."


def markdown(run: Run) -> str:
    rows, titles = run.rows(), [engine.title for engine in ENGINES.values()]
    headings = ["part", "dtype", "limit", *titles, "kvfork's share", "fastest peer / kvfork"]
    versions = {ENGINES[result.engine].title: result.version for result in run.results}
    rounds = min((len(run.rounds_of(r.engine, r.part, r.dtype)) for r in run.results), default=0)
    return "\n".join(
        [
            *machine_lines(run.machine),
            f"Seconds. Runs of each engine, in turns: {rounds}, of which the fastest counts.",
            "A blank was not run.",
            *([_BUSY] if any(map(_was_busy, rows)) else []),
            "",
            *table(headings, map(_cells, rows)),
            "",
            f"Versions: {'; '.join(f'{title} ({v})' for title, v in versions.items())}.",
            "",
            "<details><summary>The settings that each peer's probe chose</summary>",
            "",
            *table(["engine", "part", "dtype", "same tokens", "setting"], _settings(rows)),
            "",
            *_failures(run),
            "</details>",
        ]
    )


def disagrees(row: Row, engine: str) -> bool:
    agreement = row.agreement(engine)
    return agreement is not None and agreement < _LEAST_AGREEMENT[row.dtype]


def _was_busy(row: Row) -> bool:
    return any(result.busy for result in row.results.values())


def _cells(row: Row) -> list[str]:
    seconds = {engine: result.seconds for engine, result in row.results.items()}
    times = dict.fromkeys(ENGINES, "")
    for engine, value in seconds.items():
        times[engine] = f"**{value:.2f}**" if value == min(seconds.values()) else f"{value:.2f}"
        if disagrees(row, engine):
            times[engine] += " (other tokens)"
    ours = seconds.pop(OURS, None)
    share = f"{row.limit / ours:.1%}" if ours else ""
    lead = f"{min(seconds.values()) / ours:.2f}" if ours and seconds else ""
    part = f"`{row.part}`" + (" †" if _was_busy(row) else "")
    return [part, row.dtype, f"{row.limit:.2f}", *times.values(), share, lead]


def _settings(rows: list[Row]) -> Iterator[list[str]]:
    for name, engine in ENGINES.items():
        for row in rows:
            if name != OURS and name in row.results:
                agreement = row.agreement(name)
                same = "" if agreement is None else f"{agreement:.0%}"
                setting = _setting(row.results[name].setting)
                yield [engine.title, f"`{row.part}`", row.dtype, same, setting]


def _failures(run: Run) -> list[str]:
    """A failed setting might have been the peer's best, so readers must see it."""
    lines = dict.fromkeys(
        f"- {ENGINES[result.engine].title}, {result.dtype}: {_setting(setting)}"
        for result in run.results
        for setting in result.failed
    )
    return ["These settings failed in their probe:", "", *lines, ""] if lines else []


def _setting(setting: Setting) -> str:
    return ", ".join(f"`{name}={value}`" for name, value in setting.items())
