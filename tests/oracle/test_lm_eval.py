"""Our backend for lm-evaluation-harness, against its own `hf` backend, on small local tasks."""

import json
import math
import subprocess
import sys

import datasets
import lm_eval
import pytest
from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from texts import prose

import kvfork
from kvfork.integrations.lm_eval import KvforkLM, main

ROWS = [
    {"question": "What do cows drink?", "choices": ["water", "old ferries"], "answer": "water"},
    {"question": "What colour is snow?", "choices": ["white", "green"], "answer": "white"},
    {"question": "Who bakes bread?", "choices": ["a baker", "an owl"], "answer": "a baker"},
]
_ASKED = {"doc_to_text": "Q: {{question}}\nA:", "doc_to_target": "answer", "num_fewshot": 1}
TASKS = {
    "pick": _ASKED | {"output_type": "multiple_choice", "doc_to_choice": "choices"},
    "write": _ASKED
    | {
        "output_type": "generate_until",
        "generation_kwargs": {"until": ["\n", "."], "max_gen_toks": 6},
    },
    "roll": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "passage"},
}


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    """A folder that defines TASKS."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    data = tmp_path / "rows.jsonl"
    rows = [row | {"passage": prose(1 + 2 * i, seed=i)} for i, row in enumerate(ROWS)]
    data.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    for name, task in TASKS.items():
        config = {"task": name, "test_split": "test", "fewshot_split": "test"} | source | task
        (tmp_path / f"{name}.yaml").write_text(json.dumps(config), encoding="utf-8")
    return tmp_path


def backends(pair, **options):
    return KvforkLM(pair.ours, **options), HFLM(pair.theirs, tokenizer=pair.tokenizer, **options)


def responses(backend, folder, names, **options):
    """By task: (arguments, response) of every request."""
    manager = TaskManager(include_path=str(folder), include_defaults=False)
    samples = lm_eval.simple_evaluate(
        backend, tasks=names, task_manager=manager, bootstrap_iters=0, **options
    )["samples"]
    return {
        name: [
            (arguments, response)
            for sample in samples[name]
            for arguments, (response,) in zip(sample["arguments"], sample["resps"], strict=True)
        ]
        for name in names
    }


def assert_agree(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for (our_arguments, our), (their_arguments, their) in zip(ours, theirs, strict=True):
        assert our_arguments == their_arguments
        assert our == pytest.approx(their, abs=1e-3)


def requests(*arguments):
    return [Instance("loglikelihood", {}, each, i) for i, each in enumerate(arguments)]


def test_all_three_kinds_of_request_agree_with_the_hf_backend(twins, tasks):
    # Short enough that prompts are truncated, and that passages take several windows.
    ours, theirs = (
        responses(lm, tasks, list(TASKS)) for lm in backends(twins("gpt2"), max_length=22)
    )
    assert any(text for _, text in theirs["write"])
    for name in TASKS:
        assert_agree(ours[name], theirs[name])


def test_chat_tasks_agree_with_the_hf_backend(twins, tasks):
    options = {"apply_chat_template": True, "system_instruction": "Be brief.", "limit": 1}
    pair = backends(twins("smollm2"))
    ours, theirs = (responses(lm, tasks, ["pick", "write"], **options) for lm in pair)
    assert "<|im_start|>assistant" in ours["pick"][0][0][0]
    for name in ours:
        assert_agree(ours[name], theirs[name])

    begun = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Since"}]
    assert len({lm.apply_chat_template(begun, add_generation_prompt=False) for lm in pair}) == 1


def test_awkward_seams_agree_with_the_hf_backend(twins):
    asked = requests(
        ("", "Owls hunt."),
        ("We drank some ", "tea"),
        ("Night.\n\n", "Day"),
        ("The United", " States"),
    )
    ours, theirs = (lm.loglikelihood(asked) for lm in backends(twins("gpt2")))
    assert {greedy for _, greedy in theirs} == {True, False}
    assert_agree(list(enumerate(ours)), list(enumerate(theirs)))


def test_a_continuation_that_merges_into_its_context_is_still_scored(twins):
    model = twins("gpt2").ours
    ((logprob, _),) = KvforkLM(model).loglikelihood(requests(("She opened the note", "book")))
    assert logprob == model.score("book", context="She opened the note").logprob


def test_few_shot_examples_are_computed_once(twins):
    model, shots = twins("gpt2").ours, prose(6, seed=5)
    model.clear_cache()
    before = model.stats().computed_tokens
    asked = [
        (f"{shots} {word}", answer) for word in ("Yes", "No", "So") for answer in (" it", " we")
    ]
    KvforkLM(model).loglikelihood(requests(*asked))
    assert model.stats().computed_tokens - before == len(model.tokenize(shots)) + 3


def test_sampled_repeats_differ_and_an_unknown_option_is_refused(twins):
    backend = KvforkLM(twins("gpt2").ours)
    sampled = ("The sea", {"do_sample": True, "temperature": 2, "top_k": 900, "max_gen_toks": 6})
    first, second = backend.generate_until(requests(sampled, sampled))
    assert first != second
    with pytest.raises(kvfork.InputError, match="num_beams"):
        backend.generate_until(requests(("The sea", {"num_beams": 4})))


def test_the_command_line_defaults_to_kvfork_and_keeps_the_other_backends(twins, tasks):
    pair, arguments = twins("gpt2"), sys.argv[:]
    main(
        [
            f"--model_args=pretrained={pair.source},threads=2",
            f"--tasks={tasks / 'roll.yaml'}",
            "--limit=1",
            f"--output_path={tasks / 'out'}",
        ]
    )
    (written,) = (tasks / "out").rglob("results*.json")
    report = json.loads(written.read_text(encoding="utf-8"))
    assert (report["config"]["model"], sys.argv) == ("kvfork", arguments)
    passage = prose(1)
    bits = -pair.ours.score(passage, bos=True).logprob / math.log(2)
    assert report["results"]["roll"]["bits_per_byte,none"] == pytest.approx(bits / len(passage))
    assert (get_model("kvfork"), get_model("hf")) == (KvforkLM, HFLM)


def test_the_backend_imports_no_torch():
    code = "import sys, kvfork.integrations.lm_eval; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
