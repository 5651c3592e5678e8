"""Workers divide the memory and the cards among them."""

from functools import partial

import pytest
import ray

import kvfork
from kvfork._batch.ray.plan import Plan, _runs_on_gpus, make_plan
from kvfork._batch.ray.pool import Worker

CUDA = {"device": "cuda"}


@pytest.fixture
def machines(monkeypatch):
    """Takes each machine's cores and cards."""

    def pretend(*sizes):
        nodes = [
            {"NodeID": i, "Alive": True, "Resources": {"CPU": cores, "GPU": cards}}
            for i, (cores, cards) in enumerate(sizes)
        ]
        monkeypatch.setattr(ray, "nodes", lambda: nodes)

    return pretend


def test_a_machines_memory_is_divided_among_the_workers_that_fit_on_it(machines):
    machines((16, 0), (8, 0))
    assert make_plan(None, 4, {}) == Plan(6, 4, 0, {0: 4, 1: 2})
    assert make_plan(3, 1, {}) == Plan(3, 1, 0, {0: 3, 1: 3})


def test_workers_spread_over_the_cards_before_they_share_one(machines):
    machines((64, 0), (16, 4))
    assert make_plan(None, None, CUDA) == Plan(4, 4, 1, {1: 1})
    assert make_plan(2, None, CUDA) == Plan(2, 8, 1, {1: 1})
    assert make_plan(None, 2, CUDA) == Plan(8, 2, 0.5, {1: 2})
    assert make_plan(12, None, CUDA) == Plan(12, 1, 0.3333, {1: 3})
    machines((16, 1), (64, 1))
    assert make_plan(None, None, CUDA) == Plan(2, 16, 1, {0: 1, 1: 1})


@pytest.mark.parametrize("load", [{"device": "cpu"}, {"device": "cuda:1"}, {"dtype": "int8"}])
def test_no_card_is_reserved_for_a_worker_that_would_not_take_it(machines, load):
    machines((8, 2))
    assert make_plan(2, None, load) == Plan(2, 4, 0, {0: 2})


def test_a_machine_is_asked_whether_it_can_use_its_cards(cluster):
    assert not _runs_on_gpus({}, ray.nodes()[0]["NodeID"])


def test_a_workers_default_budget_is_its_share(cluster, folder):
    plan = Plan(1, 1, 0, {node["NodeID"]: 100 for node in ray.nodes()})
    worker = ray.remote(num_cpus=1)(Worker).remote()
    load = partial(kvfork.load, folder)
    shared = ray.get(worker.start.remote(load, lambda _: None, plan)).memory_budget
    ray.kill(worker)
    with kvfork.load(folder) as alone:
        # Free memory changes between the two loads.
        assert 50 < alone.info().memory_budget / shared < 200
