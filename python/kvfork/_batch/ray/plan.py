"""Divides a cluster's cores, GPUs and memory among workers."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ray

from kvfork._input.arguments import as_count
from kvfork.errors import InputError
from kvfork.system import system_info


@dataclass(frozen=True)
class Plan:
    workers: int
    threads: int
    gpus: float
    """The part of one GPU that Ray reserves for each worker."""
    sharers: Mapping[str, int]
    """By machine: how many workers may draw on the same memory, the machine's or a GPU's."""

    def limit_this_worker(self) -> None:
        """Called in a worker, before it loads the model."""
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Its pool would take every core.
        # A budget given as memory= would also be filled with finished rows.
        machine = ray.get_runtime_context().get_node_id()
        os.environ["KVFORK_MEMORY_SHARES"] = str(self.sharers.get(machine, self.workers))


def plan_workers(workers: int | None = None, threads: int | None = None) -> tuple[int, int]:
    """How many workers to start on the cluster as it is now, and the cores for each.

    With neither given there is one for each machine or GPU, because each holds the weights.
    """
    plan = make_plan(workers, threads, {})
    return plan.workers, plan.threads


def make_plan(workers: int | None, threads: int | None, load: Mapping[str, Any]) -> Plan:
    """`load` has the arguments of `kvfork.load`."""
    workers = None if workers is None else as_count("workers", workers, least=1)
    threads = None if threads is None else as_count("threads", threads, least=1)
    machines = [node for node in ray.nodes() if node["Alive"] and _count(node, "CPU")]
    with_gpus = [node for node in machines if _count(node, "GPU")]
    on_gpus = bool(with_gpus) and _runs_on_gpus(load, with_gpus[0]["NodeID"])
    if on_gpus:
        machines = with_gpus
    cores = [_count(node, "CPU") for node in machines]
    memories = [_count(node, "GPU") if on_gpus else 1 for node in machines]

    def room(each: int) -> int:
        return sum(count // each for count in cores)

    def reach(each: int) -> int:
        """How many machines or GPUs can then have a worker."""
        return sum(min(count // each, n) for count, n in zip(cores, memories, strict=True))

    least = workers or (1 if threads else max(reach(1), 1))
    if threads is None:
        spread = min(least, reach(1)) if on_gpus else 0
        sizes = range(max(cores, default=1), 1, -1)
        threads = next((n for n in sizes if room(n) >= least and reach(n) >= spread), 1)
        workers = least if on_gpus else workers
    if room(threads) < least:
        raise InputError(
            f"the cluster's machines{' with GPUs' * on_gpus} have {cores} cores, which is room "
            f"for {room(threads)} workers with {threads} each, not {least}; "
            "ask for fewer workers or threads"
        )
    workers = workers or room(threads)
    places = [min(workers, count // threads) for count in cores]
    if not on_gpus:
        sharers = {node["NodeID"]: n for node, n in zip(machines, places, strict=True)}
        return Plan(workers, threads, 0, sharers)

    def fit(each_gpu: int) -> int:
        return sum(min(n, each_gpu * gpus) for n, gpus in zip(places, memories, strict=True))

    each_gpu = next(n for n in range(1, workers + 1) if fit(n) >= workers)
    part = math.floor(10_000 / each_gpu) / 10_000  # Ray counts in these units.
    return Plan(workers, threads, part, {node["NodeID"]: each_gpu for node in machines})


def _count(node: Mapping[str, Any], resource: str) -> int:
    return int(node["Resources"].get(resource, 0))


def _runs_on_gpus(load: Mapping[str, Any], machine: str) -> bool:
    """A build without CUDA must not wait for GPUs that other jobs hold."""
    device = load.get("device", "auto")
    if device != "auto" or load.get("dtype") == "int8":
        return bool(device == "cuda")
    there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(machine, soft=False)
    # Its process ends with the call, and so lets go of the GPUs.
    probe: Any = ray.remote(num_cpus=0, max_calls=1, scheduling_strategy=there)(_has_usable_gpu)
    return bool(ray.get(probe.remote()))


def _has_usable_gpu() -> bool:
    return system_info().devices != ["cpu"]
