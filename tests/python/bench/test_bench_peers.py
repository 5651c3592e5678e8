"""The comparison with other engines: their work, the choice of their settings, and the table."""

import os
import signal
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import kvfork
from bench import page
from bench.limit import Ceilings
from bench.machine import Machine
from bench.peers import chart, table
from bench.peers.__main__ import jobs_for, with_settings
from bench.peers.drivers.base import BaseDriver
from bench.peers.engines import ENGINES
from bench.peers.job import Generate, Job, Trial
from bench.peers.results import Result, Run
from bench.peers.suite import groups
from bench.peers.worker import choose, plan_of, probe_each
from bench.random_model import random_model

MACHINE = Machine("Zen 5", "avx512", 2, Ceilings(462e9, 906e9, 1849e9, 44e9), busy=False)


class FragileDriver(BaseDriver):
    def read(self, document):
        raise AssertionError("The trial has no document.")

    def generate(self, prompts, new_tokens):
        if self.setting["outcome"] == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.setting["outcome"] == "refusal":
            raise RuntimeError("This processor lacks the instructions.")
        return [[0] * count for count in new_tokens]


def test_peers_get_the_full_workloads_with_no_id_twice():
    document, batch, branch, *_ = (group.measured.tasks() for group in groups(smoke=False))
    ids = document.pop("read").document
    assert len(ids) == 5000
    assert [task.new_tokens for task in document.values()] == [[32], [32] * 16, [32] * 64]
    ids += [id_ for task in document.values() for prompt in task.prompts for id_ in prompt]
    assert len(set(ids)) == len(ids)
    assert sum(map(len, batch["batch"].prompts)) == 8963
    assert list(map(len, branch["branch"].candidates)) == [16] * 256


def test_a_part_leaves_the_best_setting_only_for_a_clear_gain():
    on, off = {"flash": True}, {"flash": False}
    probes = [
        (off, {"read": 9.0, "ask1": 0.5, "ask16": 1.95}),
        (on, {"read": 4.0, "ask1": 1.0, "ask16": 2.0}),
    ]
    assert choose(probes) == [(off, ["ask1"]), (on, ["read", "ask16"])]


def test_a_saved_run_gives_a_table_that_marks_an_engine_with_other_tokens(tmp_path):
    ours, others = [[id_] for id_ in range(32)], [[99]] * 32
    results = [
        Result(engine, "1", "batch", "float32", seconds, tokens, {}, [])
        for engine, seconds, tokens in [
            ("kvfork", 5.9, ours),
            ("openvino", 11.8, ours),
            ("transformers", 20.0, others),
        ]
    ]
    Run(MACHINE, smoke=False, results=results).save(tmp_path / "run.json")
    run = Run.load(tmp_path / "run.json")

    row = "| `batch` | float32 | 4.72 | **5.90** | 11.80 |  | 20.00 (other tokens) | 80.0% | 2.00 |"
    assert row in table.markdown(run).splitlines()
    assert "11.8 s" in ElementTree.fromstring(chart.svg(run)).itertext()


def test_only_the_rows_that_met_other_load_are_marked():
    calm = Result("kvfork", "1", "batch", "float32", 5.9, [], {}, [])
    busy = Result("kvfork", "1", "branch", "float32", 5.9, [], {}, [], busy=True)
    assert "†" not in table.markdown(Run(MACHINE, smoke=False, results=[calm]))
    text = table.markdown(Run(MACHINE, smoke=False, results=[calm, busy]))
    assert all(part in text for part in ("| `batch` |", "| `branch` † |", "† Other programs"))


def test_the_chart_names_its_processor():
    drawn = ElementTree.fromstring(chart.svg(Run(MACHINE, smoke=False))).itertext()
    assert "Measured on Zen 5." in drawn


def test_engines_take_turns_and_only_the_first_round_probes():
    run, engines = Run(MACHINE, smoke=False), ["kvfork", "transformers"]
    harness = SimpleNamespace(repeats=2, threads=2, model_source=lambda shape: shape.name)
    peers = SimpleNamespace(model=lambda engine, source, dtype: source)

    def batch_jobs():
        jobs = jobs_for(run, engines, harness, peers)
        return [
            (e, job) for e, job in jobs if "batch" in job.measured.tasks and job.dtype == "float32"
        ]

    assert [engine for engine, _ in batch_jobs()] == engines * 2
    assert with_settings(batch_jobs()[1][1], "transformers", run).settings is None

    for seconds in (9.0, 7.0):
        run.results.append(Result("kvfork", "1", "batch", "float32", seconds, [], {}, []))
    run.results.append(Result("transformers", "1", "batch", "float32", 14.0, [], {"a": 1}, []))
    ((engine, job),) = batch_jobs()
    assert plan_of(with_settings(job, engine, run).settings) == [({"a": 1}, ["batch"])]
    assert "| **7.00** |  |  | 14.00 |" in table.markdown(run)


def test_a_run_that_lacks_the_families_resumes_with_them_alone():
    run = Run(MACHINE, smoke=False)
    harness = SimpleNamespace(repeats=1, threads=2, model_source=lambda shape: shape.name)
    peers = SimpleNamespace(model=lambda engine, source, dtype: source)
    for engine, job in list(jobs_for(run, ENGINES, harness, peers)):
        if job.measured.model in ("llama-1b", "gpt2"):
            run.results += [
                Result(engine, "1", p, job.dtype, 1, [], {}, []) for p in job.probe.tasks
            ]
    left = [(e, list(job.measured.tasks)) for e, job in jobs_for(run, ENGINES, harness, peers)]
    assert left == [
        (engine, [f"{model} read", f"{model} ask1", f"{model} ask16"])
        for model in ("gemma3", "qwen3.5", "moe")
        for engine in ("kvfork", "llama.cpp")
    ]


@pytest.mark.parametrize("group", groups(smoke=True)[5:-1], ids=lambda g: g.measured.shape.name)
def test_the_first_tokens_of_a_family_depend_on_the_document(group, tmp_path):
    """Or an engine that lost the document would still agree with the others."""
    read, _, ask = group.measured.tasks().values()
    with kvfork.load(random_model(group.measured.shape, tmp_path)) as model:
        asked = [
            model.generate([document + prompt for prompt in ask.prompts], max_new_tokens=1)
            for document in (read.document, [])
        ]
    assert [row.token_ids for row in asked[0]] != [row.token_ids for row in asked[1]]


def test_each_processor_keeps_a_table_of_its_own(tmp_path):
    file = tmp_path / "page.md"
    file.write_text("<!-- peers: begin -->\n<!-- peers: end -->\nAfter.")
    for kind, text in [("zen", "Old."), ("xeon", "Xeon's."), ("zen", "New.")]:
        page.fill(file, f"peers {kind}", text, within="peers")
    shown = [line for line in file.read_text().splitlines() if line and "<!--" not in line]
    assert shown == ["New.", "Xeon's.", "After."]


def test_a_setting_that_crashes_or_is_refused_leaves_the_others_to_be_probed():
    crash, refusal, success = ({"outcome": way} for way in ("crash", "refusal", "success"))
    trial = Trial("no model", {"batch": Generate([[1]], [2])})
    job = Job("fragile", "float32", 1, trial, trial)
    probes, failed = probe_each(FragileDriver, job, [crash, refusal, success])
    assert [(setting, list(seconds)) for setting, seconds in probes] == [(success, ["batch"])]
    assert failed == [crash, refusal]


def test_the_table_names_each_failed_setting_once():
    results = [
        Result("openvino", "1", part, "int8", 1.0, [], {}, [], failed=[{"cache": "u8"}])
        for part in ("read", "ask1")
    ]
    lines = table.markdown(Run(MACHINE, smoke=False, results=results)).splitlines()
    assert lines.count("- OpenVINO GenAI, int8: `cache=u8`") == 1
