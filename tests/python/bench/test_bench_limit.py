"""The benchmark's limits, models and reports, against figures worked out apart from it."""

import math

import pytest
from safetensors import safe_open

from bench import page, workloads
from bench.limit import Ceilings, limit_seconds
from bench.machine import ceilings_of
from bench.random_model import random_llama, tensor_shapes
from bench.shapes import GPT2, LLAMA_1B, LLAMA_3B, TINY

TWO_ZEN5_CORES = Ceilings(float32=462e9, bfloat16=906e9, int8=1849e9, memory=44e9)


@pytest.mark.parametrize(
    ("work", "shape", "dtype", "seconds"),
    [
        (workloads.READ, LLAMA_1B, "bfloat16", 12.6),
        (workloads.ask(1), LLAMA_1B, "bfloat16", 1.92),
        (workloads.ask(16), LLAMA_1B, "bfloat16", 2.61),
        (workloads.ask(64), LLAMA_1B, "bfloat16", 9.8),
        (workloads.READ, LLAMA_1B, "int8", 7.1),
        (workloads.ask(1), LLAMA_1B, "int8", 1.02),
        (workloads.ask(16), LLAMA_1B, "int8", 1.48),
        (workloads.ask(64), LLAMA_1B, "int8", 5.9),
        (workloads.BATCH, GPT2, "float32", 4.72),
        (workloads.BATCH, GPT2, "bfloat16", 2.39),
        (workloads.BRANCH, GPT2, "float32", 2.37),
        (workloads.BRANCH, GPT2, "bfloat16", 1.21),
    ],
)
def test_limits_match_the_reference_machine(work, shape, dtype, seconds):
    limit = limit_seconds(work.steps(), shape, dtype, TWO_ZEN5_CORES)
    # The reference figures are rounded to two or three digits.
    half_a_digit = 0.5 * 10 ** -len(str(seconds).partition(".")[2])
    assert limit == pytest.approx(seconds, rel=0.005, abs=half_a_digit)


def test_a_ceiling_is_the_best_instruction_that_can_multiply_its_format():
    rates = [("float32", 300), ("float32", 150), ("bfloat16", 150), ("int8", 1200), ("int8", 400)]
    found = [{"format": format_, "rate": rate} for format_, rate in rates]
    assert ceilings_of(found, 25) == Ceilings(300, 300, 1200, 25)
    assert ceilings_of([*found, {"format": "bfloat16", "rate": 3400}], 25).bfloat16 == 3400


def test_the_batch_has_its_stated_size():
    lengths = workloads.BATCH.prompt_tokens
    assert (len(lengths), min(lengths), max(lengths), sum(lengths)) == (32, 32, 960, 8963)


@pytest.mark.parametrize(
    ("shape", "parameters"), [(LLAMA_1B, 1_235_814_400), (LLAMA_3B, 3_212_749_824)]
)
def test_random_models_have_as_many_parameters_as_llama_3_2(shape, parameters):
    assert sum(math.prod(sizes) for _, sizes in tensor_shapes(shape)) == parameters


def test_a_random_model_is_a_valid_safetensors_file(tmp_path):
    with safe_open(random_llama(TINY, tmp_path) / "model.safetensors", "numpy") as file:
        names = file.keys()
        found = {name: tuple(file.get_slice(name).get_shape()) for name in names}
    assert found == dict(tensor_shapes(TINY))


def test_filling_a_page_replaces_only_the_marked_place(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("a\n<!-- x: begin -->\nold\n<!-- x: end -->\nb\n")
    page.fill(path, "x", "new")
    with pytest.raises(ValueError, match="y: begin"):
        page.fill(path, "y", "lost")
    assert path.read_text() == "a\n<!-- x: begin -->\n\nnew\n\n<!-- x: end -->\nb\n"
