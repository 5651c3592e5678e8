"""Workers divide the memory and the cards among them."""

import pytest
import ray

import kvfork
from kvfork._batch.ray.plan import Shares, _runs_on_cards, share_out
from kvfork._batch.ray.pool import Worker
from kvfork.cli.options.model import ModelOptions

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
    assert share_out(None, 4, {}) == Shares(6, 4, 0, {0: 4, 1: 2})
    assert share_out(3, 1, {}) == Shares(3, 1, 0, {0: 3, 1: 3})


def test_workers_spread_over_the_cards_before_they_share_one(machines):
    machines((64, 0), (16, 4))
    assert share_out(None, None, CUDA) == Shares(4, 4, 1, {1: 1})
    assert share_out(2, None, CUDA) == Shares(2, 8, 1, {1: 1})
    assert share_out(None, 2, CUDA) == Shares(8, 2, 0.5, {1: 2})
    assert share_out(12, None, CUDA) == Shares(12, 1, 0.3333, {1: 3})
    machines((16, 1), (64, 1))
    assert share_out(None, None, CUDA) == Shares(2, 16, 1, {0: 1, 1: 1})


@pytest.mark.parametrize("load", [{"device": "cpu"}, {"device": "cuda:1"}, {"dtype": "int8"}])
def test_no_card_is_reserved_for_a_worker_that_would_not_take_it(machines, load):
    machines((8, 2))
    assert share_out(2, None, load) == Shares(2, 4, 0, {0: 2})


def test_a_machine_is_asked_whether_it_can_use_its_cards(cluster):
    assert not _runs_on_cards({}, ray.nodes()[0]["NodeID"])


def test_a_workers_default_budget_is_its_share(cluster, folder):
    loader = ModelOptions(str(folder), None, None, "auto", "cpu", 1, None)
    shares = Shares(1, 1, 0, {node["NodeID"]: 100 for node in ray.nodes()})
    worker = ray.remote(**shares.reserved)(Worker).remote()
    shared = ray.get(worker.load.remote(loader, lambda _: None, shares, folder)).memory_budget
    ray.kill(worker)
    with kvfork.load(folder) as alone:
        # Free memory changes between the two loads.
        assert 50 < alone.info().memory_budget / shared < 200
