"""Shares a cluster's cores, cards and memory out among workers."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ray

import kvfork


@dataclass(frozen=True)
class Shares:
    workers: int
    threads: int
    cards: float
    """The part of one GPU that Ray reserves for each worker."""
    sharers: Mapping[str, int]
    """By machine: how many workers may draw on the same memory, the machine's or a card's."""

    @property
    def reserved(self) -> dict[str, Any]:
        return {"num_cpus": self.threads, "num_gpus": self.cards}

    def keep_to(self) -> None:
        """Called in a worker, before it loads the model."""
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Its pool would take every core.
        # A budget given as memory= would also be filled with finished rows.
        machine = ray.get_runtime_context().get_node_id()
        os.environ["KVFORK_MEMORY_SHARES"] = str(self.sharers.get(machine, self.workers))


def plan_workers(workers: int | None = None, threads: int | None = None) -> tuple[int, int]:
    """How many workers to start on the cluster as it is now, and the cores for each.

    With neither given there is one for each machine or GPU, because each holds the weights.
    """
    shares = share_out(workers, threads, {})
    return shares.workers, shares.threads


def share_out(workers: int | None, threads: int | None, load: Mapping[str, Any]) -> Shares:
    """`load` has the arguments of `kvfork.load`."""
    for name, count in ("workers", workers), ("threads", threads):
        if count is not None and not (type(count) is int and count > 0):
            raise kvfork.InputError(f"{name} must be a whole number from 1 up, not {count!r}")
    machines = [node for node in ray.nodes() if node["Alive"] and _count(node, "CPU")]
    with_cards = [node for node in machines if _count(node, "GPU")]
    on_cards = bool(with_cards) and _runs_on_cards(load, with_cards[0]["NodeID"])
    if on_cards:
        machines = with_cards
    cores = [_count(node, "CPU") for node in machines]
    memories = [_count(node, "GPU") if on_cards else 1 for node in machines]

    def room(each: int) -> int:
        return sum(count // each for count in cores)

    def reach(each: int) -> int:
        """How many machines or cards can then have a worker."""
        return sum(min(count // each, n) for count, n in zip(cores, memories, strict=True))

    least = workers or (1 if threads else max(reach(1), 1))
    if threads is None:
        spread = min(least, reach(1)) if on_cards else 0
        sizes = range(max(cores, default=1), 1, -1)
        threads = next((n for n in sizes if room(n) >= least and reach(n) >= spread), 1)
        workers = least if on_cards else workers
    if room(threads) < least:
        raise kvfork.InputError(
            f"the cluster's machines{' with GPUs' * on_cards} have {cores} cores, which is room "
            f"for {room(threads)} workers with {threads} each, not {least}; "
            "ask for fewer workers or threads"
        )
    workers = workers or room(threads)
    places = [min(workers, count // threads) for count in cores]
    if not on_cards:
        sharers = {node["NodeID"]: n for node, n in zip(machines, places, strict=True)}
        return Shares(workers, threads, 0, sharers)

    def fit(each_card: int) -> int:
        return sum(min(n, each_card * cards) for n, cards in zip(places, memories, strict=True))

    each_card = next(n for n in range(1, workers + 1) if fit(n) >= workers)
    part = math.floor(10_000 / each_card) / 10_000  # Ray counts in these units.
    return Shares(workers, threads, part, {node["NodeID"]: each_card for node in machines})


def _count(node: Mapping[str, Any], resource: str) -> int:
    return int(node["Resources"].get(resource, 0))


def _runs_on_cards(load: Mapping[str, Any], machine: str) -> bool:
    """A build without CUDA must not wait for cards that other jobs hold."""
    device = load.get("device", "auto")
    if device != "auto" or load.get("dtype") == "int8":
        return bool(device == "cuda")
    there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(machine, soft=False)
    # Its process ends with the call, and so lets go of the cards.
    probe: Any = ray.remote(num_cpus=0, max_calls=1, scheduling_strategy=there)(_has_usable_card)
    return bool(ray.get(probe.remote()))


def _has_usable_card() -> bool:
    return kvfork.system_info().devices != ["cpu"]
