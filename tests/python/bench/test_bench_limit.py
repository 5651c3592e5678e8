"""The benchmark's limits, models and reports, against figures worked out apart from it."""

import math
from dataclasses import replace

import pytest
from safetensors import safe_open

from bench import page, workloads
from bench.limit import Ceilings, Span, Step, limit_seconds
from bench.machine import ceilings_of
from bench.random_model import random_model, tensor_shapes
from bench.shapes import FAMILIES, GEMMA3, GPT2, LLAMA_1B, LLAMA_3B, MOE, QWEN3_5, TINY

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


def costs(work, shape):
    """Its multiply-adds in bfloat16 and in float32, and its bytes."""
    free = Ceilings(*[math.inf] * 4)
    slow = replace(free, bfloat16=2), replace(free, float32=2), replace(free, memory=1)
    return [limit_seconds(work.steps(), shape, "bfloat16", ceilings) for ceilings in slow]


@pytest.mark.parametrize("prefix", [0, 3, 40])
def test_a_sliding_layer_costs_only_what_its_window_holds(prefix):
    shape, prompts = replace(GEMMA3, window=5), [2, 9]
    steps = [[(row, at) for row in (0, 1) for at in range(prefix, prefix + prompts[row])]]
    steps += [[(row, prefix + prompts[row] + new) for row in (0, 1)] for new in range(3)]
    layers, head = 26 * 1152 * (2 * 1024 + 2 * 256 + 3 * 6912), 262144 * 1152
    arithmetic = read = 0
    for step in steps:
        arithmetic += len(step) * layers + 2 * head
        read += 2 * (layers + head)
        for window in [1000] * 4 + [5] * 22:
            seen = [(row, key) for row, at in step for key in range(at + 1) if at - key < window]
            arithmetic += len(seen) * 2 * 1024
            read += len({(row if key >= prefix else None, key) for row, key in seen}) * 2 * 256 * 2
    assert costs(workloads.Generating(prompts, [4, 4], prefix), shape) == [arithmetic, 0, read]


def test_a_hybrid_attends_in_a_quarter_of_its_layers_and_reads_a_state_in_the_rest():
    layers = 1024 * (6 * 7168 + 18 * 10272 + 24 * 3 * 3584)
    head, state = 248320 * 1024, 18 * 16 * 128 * 128
    # Two steps of three tokens. The rows start from the prefix's state, and then from their own.
    assert costs(workloads.Generating([1] * 3, [2] * 3, 100), QWEN3_5) == [
        6 * (layers + head) + 3 * (101 + 102) * 6 * 2 * 2048,
        6 * 3 * state,
        2 * 2 * (layers + head) + (103 + 106) * 6 * 2 * 512 * 2 + (1 + 3) * 4 * state,
    ]


@pytest.mark.parametrize(("tokens", "touched"), [(1, 8), (2, 14), (500, 32)])
def test_chosen_experts_are_computed_and_touched_ones_are_read(tokens, touched):
    shared, expert = 24 * 1024 * (3072 + 32), 24 * 3 * 1024 * 512
    assert costs(workloads.Reading(tokens), MOE) == [
        tokens * (shared + 8 * expert) + sum(range(tokens + 1)) * 24 * 2 * 1024,
        0,
        2 * (shared + touched * expert) + tokens * 24 * 2 * 512 * 2,
    ]


def test_a_ceiling_is_the_best_instruction_that_can_multiply_its_format():
    rates = [("float32", 300), ("float32", 150), ("bfloat16", 150), ("int8", 1200), ("int8", 400)]
    found = [{"format": format_, "rate": rate} for format_, rate in rates]
    assert ceilings_of(found, 25) == Ceilings(300, 300, 1200, 25, narrow=1200)
    assert ceilings_of([*found, {"format": "narrow", "rate": 1500}], 25).narrow == 1500
    assert ceilings_of([*found, {"format": "bfloat16", "rate": 3400}], 25).bfloat16 == 3400


def test_a_step_in_q4_k_m_reads_what_llama_cpps_file_holds():
    bytes_alone = Ceilings(math.inf, math.inf, math.inf, memory=1)
    step = Step([Span(0, 1)], logit_rows=1)
    assert limit_seconds([step], LLAMA_1B, "Q4_K_M", bytes_alone) == pytest.approx(799.9e6, 1e-3)


def test_the_batch_has_its_stated_size():
    lengths = workloads.BATCH.prompt_tokens
    assert (len(lengths), min(lengths), max(lengths), sum(lengths)) == (32, 32, 960, 8963)


@pytest.mark.parametrize(
    ("shape", "parameters"),
    [
        (LLAMA_1B, 1_235_814_400),
        (LLAMA_3B, 3_212_749_824),
        (GEMMA3, 999_885_952),
        (QWEN3_5, 752_393_024),
    ],
)
def test_random_models_have_as_many_parameters_as_the_real_ones(shape, parameters):
    assert sum(math.prod(sizes) for _, sizes in tensor_shapes(shape)) == parameters


@pytest.mark.parametrize("shape", FAMILIES, ids=lambda shape: shape.name)
def test_the_limit_counts_every_matrix_that_is_written(shape):
    written = sum(math.prod(sizes) for _, sizes in tensor_shapes(shape) if len(sizes) == 2)
    assert shape.layer_weights(shape.experts) + shape.head_weights == written


def test_a_random_model_is_a_valid_safetensors_file(tmp_path):
    with safe_open(random_model(TINY, tmp_path) / "model.safetensors", "numpy") as file:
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
