"""lm-evaluation-harness gets the same scores from `kvfork serve` as from our own backend."""

import pytest
from lm_eval.api.instance import Instance
from lm_eval.models.openai_completions import LocalCompletionsAPI
from serve_process import SERVE, listening
from texts import prose

from kvfork.integrations.lm_eval import KvforkLM

PAIRS = [
    ("Q: What do cows drink?\nA:", " water"),
    ("Q: What do cows drink?\nA:", " old ferries"),
    ("We drank some ", "tea"),
    ("", "Owls hunt at night."),
    ("One, two, three, four, five,", " six"),
    ("In Japanese, snow is", " 雪, and rain is 雨."),
]


@pytest.fixture(scope="module", params=["gpt2", "smollm2"])
def backends(request, twins):
    """The harness's client, which takes its tokenizer from the server, and our backend."""
    source = str(twins(request.param).source)
    with listening([*SERVE, "-m", source, "--port=0", "--no-api-key"]) as (_, url):
        remote = LocalCompletionsAPI(
            model=source, base_url=f"{url}/v1/completions", max_length=1024, batch_size=4
        )
        assert remote.tokenizer_backend == "remote"
        local = KvforkLM(pretrained=source)
        with local.model:
            yield remote, local


def both(backends, kind, arguments):
    def requests():
        return [Instance(kind, {}, each, index) for index, each in enumerate(arguments)]

    return [getattr(backend, kind)(requests()) for backend in backends]


def test_loglikelihoods_are_the_same(backends):
    remote, local = both(backends, "loglikelihood", PAIRS)
    assert {greedy for _, greedy in local} == {True, False}
    assert [greedy for _, greedy in remote] == [greedy for _, greedy in local]
    # The terms are the same to the bit. Only the way of adding them up in float64 differs.
    assert [value for value, _ in remote] == pytest.approx([value for value, _ in local], rel=1e-14)


def test_rolling_loglikelihoods_are_the_same(backends):
    remote, local = both(backends, "loglikelihood_rolling", [(prose(3),), ("Owls hunt.",)])
    assert remote == pytest.approx(local, rel=1e-14)


def test_generations_are_the_same(backends):
    settings = {"until": ["\n", "."], "max_gen_toks": 8}
    remote, local = both(backends, "generate_until", [(c, dict(settings)) for c, _ in PAIRS[1:3]])
    assert any(local)
    assert remote == local
