"""Usage: python -m bench.peers.worker RESULTS_DESCRIPTOR < PICKLED_JOB

Runs a job in an engine's environment, and writes a line of JSON as each part ends.
"""

import importlib
import json
import multiprocessing
import os
import pickle
import sys
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from typing import Any

from bench.peers.drivers.base import BaseDriver, Setting
from bench.peers.job import Compare, Generate, Job, Read, Search, Task, Tokens, Trial

# A part leaves the setting that is best overall only for a gain that a probe can tell from noise.
_CLEAR_GAIN = 1.1
# A part of a probe may last a quarter of a second, so one stall could pick the wrong setting.
_PROBE_ROUNDS = 2

Plan = list[tuple[Setting, list[str]]]  # The parts to run with each setting.
Probe = tuple[Setting, dict[str, float]]  # A setting's seconds for each part.
Record = dict[str, Any]


def run_job(job: Job) -> Iterator[Record]:
    driver = importlib.import_module(f"bench.peers.drivers.{job.driver}").Driver
    chosen, probes, failed = job.settings, [], []
    if chosen is None and len(settings := driver.settings(job)) == 1:
        chosen = dict.fromkeys(job.measured.tasks, settings[0])
    if chosen is None:
        probes, failed = probe_each(driver, job, settings)
    plan = choose(probes) if chosen is None else plan_of(chosen)
    loads = [plan] if driver.switches_in_place else [[entry] for entry in plan]
    for load in loads:
        for record in _run(driver, job, job.measured, load):
            tried = [{"setting": s, "seconds": times[record["part"]]} for s, times in probes]
            yield record | {"version": driver.version, "probes": tried, "failed": failed}


def plan_of(settings: dict[str, Setting]) -> Plan:
    distinct = {json.dumps(setting): setting for setting in settings.values()}.values()
    return [(one, [part for part in settings if settings[part] == one]) for one in distinct]


def choose(probes: list[Probe]) -> Plan:
    """Gives each part its setting, from the seconds of each setting's probe."""
    overall = min(probes, key=lambda probe: sum(probe[1].values()))
    plan: Plan = [(setting, []) for setting, _ in probes]
    for part, seconds in overall[1].items():
        best = min(probes, key=lambda probe: probe[1][part])
        chosen = best if seconds > _CLEAR_GAIN * best[1][part] else overall
        plan[probes.index(chosen)][1].append(part)
    return [(setting, parts) for setting, parts in plan if parts]


def probe_each(
    driver: type[BaseDriver], job: Job, settings: list[Setting]
) -> tuple[list[Probe], list[Setting]]:
    """Also gives the settings that failed. Each has its own process, as some crash an engine."""
    probes, failed = [], []
    for setting in settings:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                probes.append((setting, process.submit(_probe, driver, job, setting).result()))
            except RuntimeError:  # The engine's refusal, or the pool's report of a crash.
                traceback.print_exc()
                failed.append(setting)
    return probes, failed


def _probe(driver: type[BaseDriver], job: Job, setting: Setting) -> dict[str, float]:
    plan = [(setting, list(job.probe.tasks))]
    records = [r for _ in range(_PROBE_ROUNDS) for r in _run(driver, job, job.probe, plan)]
    return {
        part: min(record["seconds"] for record in records if record["part"] == part)
        for part in job.probe.tasks
    }


def _run(driver: type[BaseDriver], job: Job, trial: Trial, plan: Plan) -> Iterator[Record]:
    """Loads the model once."""
    with closing(driver(job, trial, plan[0][0])) as engine:
        engine.generate([[0] * 8], [2])  # Brings the weights in, and compiles what is lazy.
        settings = {part: setting for setting, parts in plan for part in parts}
        earlier = []
        for _ in range(job.repeats - 1):
            earlier += _run_once(engine, trial, settings)
            engine.forget()
        for record in _run_once(engine, trial, settings):
            same_part = [other for other in earlier if other["part"] == record["part"]]
            yield min([record, *same_part], key=lambda timed: timed["seconds"])


def _run_once(engine: BaseDriver, trial: Trial, settings: dict[str, Setting]) -> Iterator[Record]:
    for part, task in trial.tasks.items():
        if part in settings or isinstance(task, Read):
            engine.setting = settings.get(part, engine.setting)
            start = time.perf_counter()
            tokens = _perform(engine, task)
            record = {"part": part, "seconds": time.perf_counter() - start, "tokens": tokens}
            if part in settings:
                yield record | {"setting": engine.setting}


def _perform(engine: BaseDriver, task: Task) -> list[Tokens]:
    if isinstance(task, Read):
        engine.read(task.document)
        return []
    if isinstance(task, Generate):
        tokens, wanted = engine.generate(task.prompts, task.new_tokens), task.new_tokens
    elif isinstance(task, Compare):
        tokens, wanted = (
            [[likelier] for likelier in engine.compare(task.pairs)],
            [1] * len(task.pairs),
        )
    elif isinstance(task, Search):
        tokens = engine.search(task.prompts, task.beams, task.new_tokens)
        wanted = [task.new_tokens] * len(task.prompts)
    else:
        tokens, wanted = engine.branch(task.text, task.candidates), map(len, task.candidates)
    if list(map(len, tokens)) != list(wanted):
        raise RuntimeError("A row does not have its full count of tokens.")
    return tokens


if __name__ == "__main__":
    with os.fdopen(int(sys.argv[1]), "w") as results:
        for result in run_job(pickle.load(sys.stdin.buffer)):
            print(json.dumps(result), file=results, flush=True)
