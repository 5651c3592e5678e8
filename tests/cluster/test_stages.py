import gc
import os
import signal
from dataclasses import asdict

import pyarrow as pa
import pytest
import ray
import tiny_models

import kvfork
from kvfork.integrations import ray as stages

pytestmark = pytest.mark.usefixtures("cluster")


def dataset(**columns):
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return ray.data.from_items(
        [{"id": i, **row} for i, row in enumerate(rows)], override_num_blocks=2
    )


def assert_equal(rows, results):
    """Every row once, in order, with the bits of the single process."""
    assert [row["id"] for row in rows] == list(range(len(results)))
    for row, result in zip(rows, results, strict=True):
        if isinstance(result, str) or result.error:
            assert (result if isinstance(result, str) else str(result.error)) in row["error"]
            assert row["token_ids"] is None
            continue
        expected = asdict(result)
        del expected["cached_tokens"]
        assert expected.pop("sources", []) == []  # No stage asks for them.
        assert not expected.pop("tool_calls", [])
        assert not expected.pop("ranks", [])
        expected.pop("tokens", None)  # As in the commands, the ids stand for them.
        assert expected.pop("reasoning", "") == (row.get("reasoning") or "")
        expected["top_logprobs"] = [
            [{"id": token, "logprob": logprob} for token, logprob in top]
            for top in result.top_logprobs
        ]
        if "offsets" in expected:
            expected["offsets"] = list(map(list, result.offsets))
        assert {name: row[name] for name in expected} == expected


def test_generate_survives_a_killed_worker(folder, model, tmp_path):
    prompts = [tiny_models.prose(3 + i % 9, seed=i) for i in range(60)]
    prompts[7], prompts[31] = None, tiny_models.prose(5000)
    log, killed = tmp_path / "batches", tmp_path / "killed"

    class Bias(dict):
        """Read by a worker for each row: it logs that, and kills one worker midway."""

        def values(self):
            loaded = [each for each in gc.get_objects() if type(each) is kvfork.Model]
            assert [each.info().threads for each in loaded] == [1]
            with log.open("a") as file:
                print(ray.get_runtime_context().get_node_id(), file=file)
            if len(log.read_text().splitlines()) > 30 and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().values()

    settings = {"max_new_tokens": 6, "temperature": 0.9, "seed": 3, "top_logprobs": 2}
    done = stages.generate(
        dataset(prompt=prompts),
        folder,
        prefix="Log: ",
        batch_size=5,
        logit_bias=Bias({70: 1}),
        **settings,
    )
    expected = model.generate(
        prompts, prefix=model.prefix("Log: "), logit_bias={70: 1}, errors="return", **settings
    )
    assert sum(result.error is not None for result in expected) == 2
    expected[7] = "the row has no prompt"
    assert_equal(done.take_all(), expected)
    assert killed.exists()
    assert len(set(log.read_text().split())) == 2


def test_rows_with_one_context_are_scored_together(folder, model):
    contexts = [tiny_models.prose(30, seed=i % 4) for i in range(16)]
    texts = [" " + tiny_models.prose(2, seed=50 + i).strip() for i in range(16)]
    cells = [text[i % 2 :] for i, text in enumerate(texts)]  # Half lack the space, and get it.
    rows = stages.score(
        dataset(lead=contexts, text=cells), folder, context_column="lead", batch_size=4, workers=1
    ).take_all()
    assert_equal(rows, model.score(cells, context=contexts, context_separator=["", " "] * 8))
    assert [row["logprob"] for row in rows] == [
        s.logprob for s in model.score(texts, context=contexts)
    ]
    assert [row["lead"] for row in rows] == contexts
    assert sum(row["cached_tokens"] < 30 for row in rows) == 4  # One row computes each context.


def test_each_row_is_asked_of_its_document_and_a_bad_one_fails_alone(folder, model):
    documents = [tiny_models.prose(40, seed=1), tiny_models.prose(40, seed=2), None] * 3
    questions = ["Who?"] * 3 + ["When?"] * 3 + ["Why?"] * 3
    rows = stages.ask(
        dataset(page=documents, question=questions),
        folder,
        document_column="page",
        max_new_tokens=4,
        batch_size=2,
        workers=1,
    ).take_all()
    expected = [
        model.read(text).ask(question, max_new_tokens=4) if text else "must be a string"
        for text, question in zip(documents, questions, strict=True)
    ]
    assert_equal(rows, expected)


def test_empty_blocks_and_cells_of_token_ids_are_taken(folder, model):
    rows = [{"id": i, "lead": [5, 6][:i], "text": [9 - i, 7]} for i in range(3)]
    table = pa.Table.from_pylist(rows)
    blocks = ray.data.from_arrow([pa.table({}), table[:1], table[:0], table[1:]])
    done = stages.score(blocks, folder, context_column="lead", workers=1).take_all()
    assert list(done[0])[:4] == ["id", "lead", "text", "logprob"]
    assert [(row["id"], row["error"], row["logprob"]) for row in done] == [
        (row["id"], None, model.score(row["text"], context=row["lead"] or None).logprob)
        for row in rows
    ]


def assert_every_core_is_free():
    every_core = ray.util.placement_group([{"CPU": 1}] * 2)
    try:
        assert every_core.wait(60)
    finally:
        ray.util.remove_placement_group(every_core)


def bias_that_calls(fault):
    """A setting that passes a worker's check at its start, and calls `fault` in its first row."""

    class Bias(dict):
        readings = 0

        def values(self):
            self.readings += 1
            if self.readings > 1:
                fault()
            return super().values()

    return Bias({70: 1})


def test_a_bad_setting_is_named_and_leaves_no_core_taken(folder):
    with pytest.raises(kvfork.Error, match="could not start.*use max_new_tokens") as _held:
        stages.generate(dataset(prompt=["a", "b"]), folder, max_tokens=4)
    assert_every_core_is_free()


def test_an_unexpected_exception_leaves_no_core_taken(folder):
    with pytest.raises(ray.exceptions.RayTaskError, match="division by zero") as _held:
        stages.generate(
            dataset(prompt=["a", "b"]), folder, logit_bias=bias_that_calls(lambda: 1 / 0)
        )
    assert_every_core_is_free()


def test_rows_that_kill_every_worker_end_the_stage(folder):
    deadly = bias_that_calls(lambda: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(kvfork.Error, match="4 workers died under the same rows") as _held:
        stages.generate(dataset(prompt=["a"]), folder, logit_bias=deadly)
    assert_every_core_is_free()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"column": "body"}, "no column 'body'"),
        ({"column": "text"}, "'text' has the name of a result"),
        ({"workers": 3}, "room for 2 workers"),
        ({"threads": 2}, "room for 0 workers"),
        ({"batch_size": 0}, "batch_size"),
        ({"n": 2}, "takes no n"),
        ({"seed": [1, 2]}, "one value for all rows"),
        ({"load": {"threads": 4}}, "give threads to the stage"),
    ],
)
def test_a_wrong_call_is_refused_before_any_model_loads(options, complaint, tmp_path):
    with pytest.raises(kvfork.InputError, match=complaint):
        stages.generate(dataset(text=["a"]), tmp_path, **options)
