"""The package from end to end with device="cuda", on a real card or on the stand-in."""

import json

import numpy as np
import pytest
import tiny_models
from click.testing import CliRunner
from serving import MODEL, serving
from support import QUESTION, bits, computed

import kvfork
from kvfork.cli import main

DOCUMENT = tiny_models.prose(30)
BRIEF = {"max_new_tokens": 3, "ignore_eos": True}


@pytest.fixture
def on_card(folder):
    with kvfork.load(folder, device="cuda") as model:
        yield model


@pytest.fixture
def on_cpu(folder):
    with kvfork.load(folder, device="cpu") as model:
        yield model


def assert_close(answer, reference):
    assert answer.token_ids == reference.token_ids
    np.testing.assert_allclose(answer.logprobs, reference.logprobs, atol=1e-4)


def test_asking_agrees_with_the_cpu(on_card, on_cpu):
    assert on_card.info().device == "cuda:0"
    assert_close(*(model.read(DOCUMENT).ask(QUESTION, **BRIEF) for model in (on_card, on_cpu)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_batch_has_the_bits_of_its_rows_alone(folder, dtype):
    prompts = ["Owls", DOCUMENT, f"{DOCUMENT} Owls hunt."]
    settings = BRIEF | {"temperature": 0.9, "top_p": 0.9, "seed": 1}
    with kvfork.load(folder, device="cuda", dtype=dtype) as model:
        together = model.generate(prompts, **settings)
        for prompt, row in zip(prompts, together, strict=True):
            model.clear_cache()
            assert bits(model.generate(prompt, **settings)) == bits(row)


def test_branching_agrees_with_the_cpu(on_card, on_cpu):
    text, candidates = [5, 6, 7], [[8, 9]] * 3
    ours, reference = (model.branch(text, candidates).next_top(3) for model in (on_card, on_cpu))
    np.testing.assert_array_equal(ours[0], reference[0])
    np.testing.assert_allclose(ours[1], reference[1], atol=1e-4)


def test_the_store_saves_reading_again(folder, tmp_path):
    def read_and_ask():
        with kvfork.load(folder, device="cuda", store=tmp_path) as model:
            document, work = computed(model, lambda: model.read(DOCUMENT))
            return work, bits(document.ask(QUESTION, **BRIEF))

    work, answer = read_and_ask()
    assert work > 0
    assert read_and_ask() == (0, answer)


def test_files_move_between_the_card_and_the_cpu(on_card, on_cpu, tmp_path):
    for writer, reader in ((on_card, on_cpu), (on_cpu, on_card)):
        prefix = writer.prefix(DOCUMENT)
        prefix.save(tmp_path / "prefix.kvf")
        moved = reader.load_prefix(tmp_path / "prefix.kvf")
        assert_close(
            reader.generate(" Owls", prefix=moved, **BRIEF),
            writer.generate(" Owls", prefix=prefix, **BRIEF),
        )


def test_the_server_answers_from_the_card(folder, on_card):
    expected = on_card.generate("Owls", max_new_tokens=3).text
    with serving(folder, device="cuda") as client:
        assert client.model.info().device == "cuda:0"
        reply = client.post(
            "/v1/completions", model=MODEL, prompt="Owls", max_tokens=3, temperature=0
        )
    assert reply["choices"][0]["text"] == expected


def test_info_lists_the_card():
    facts = json.loads(CliRunner().invoke(main, ["info", "--json"], catch_exceptions=False).stdout)
    assert "cuda:0" in facts["devices"]
    assert facts["gpus"]["cuda:0"] in CliRunner().invoke(main, ["info"]).stdout
