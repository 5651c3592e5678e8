"""Pairs of runs that show what a setting or a size costs."""

import json
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.harness import (
    Harness,
    WrongWork,
    branch,
    generate,
    in_new_process,
    in_turns,
    peak_memory,
    read,
)
from bench.report import Figure
from bench.shapes import GPT2, LLAMA_1B, TINY
from bench.workloads import Branching, Generating

# "In proportion" allows this much more than the ratio of the sizes.
SLACK = 1.2


def top_p_part(harness: Harness) -> Iterator[Figure]:
    # With one-token prompts, every step is a 16-row decoding step. Random weights give a flat
    # distribution, which is the worst case: most of the vocabulary stays.
    steps = 8
    work = Generating([1] * 16, [steps] * 16)
    with harness.load(LLAMA_1B) as model:
        greedy = partial(generate, model, work)
        sampled = partial(greedy, temperature=1.0, top_p=0.9, seed=0)
        with_top_p, without = in_turns(model, sampled, greedy, 5 * harness.repeats)
    what = "what `top_p=0.9` adds to a greedy 16-row step of llama-1b"
    basis = f"{1000 * with_top_p / steps:.1f} ms and {1000 * without / steps:.1f} ms"
    yield Figure("top-p", what, with_top_p / without - 1, 0.05, "{:.1%}", basis)


def ragged_part(harness: Harness) -> Iterator[Figure]:
    ragged, full = Generating([900, 40, 4], [1] * 3), Generating([900] * 3, [1] * 3)
    with harness.load(GPT2, "float32") as model:
        run = partial(generate, model)
        short, long = in_turns(model, partial(run, ragged), partial(run, full), harness.repeats)
    tokens = sum(ragged.prompt_tokens) / sum(full.prompt_tokens)
    what = "prompts of 900, 40 and 4 tokens, as a share of the time of three of 900"
    basis = f"{short:.2f} s and {long:.2f} s, for {tokens:.0%} of the tokens"
    yield Figure("ragged", what, short / long, SLACK * tokens, "{:.0%}", basis)


def candidates_part(harness: Harness) -> Iterator[Figure]:
    # The text is held, so that only the candidates cost time.
    with harness.load(GPT2, "float32") as model, read(model, 256):
        many, few = (partial(branch, model, Branching(256, count)) for count in (40, 4))
        long, short = in_turns(model, many, few, harness.repeats)
    what = "gpt2, the time of 40 candidates a position over that of 4"
    basis = f"{long:.2f} s and {short:.2f} s"
    yield Figure("branch-memory", what, long / short, SLACK * 10, "{:.1f}", basis)


def rows_part(harness: Harness) -> Iterator[Figure]:
    harness.model_source(TINY)
    short, small = in_new_process(_generate_from_file, harness, 10_000)
    long, large = in_new_process(_generate_from_file, harness, 100_000)
    what = "`kvfork generate`, 100,000 rows over 10,000"
    basis = f"{long:.2f} s and {short:.2f} s"
    yield Figure("rows", f"{what}: time", long / short, SLACK * 10, "{:.1f}", basis)
    basis = f"{large / 1e6:.0f} MB and {small / 1e6:.0f} MB"
    yield Figure("rows", f"{what}: peak memory", large / small, SLACK, "{:.2f}", basis)


def _generate_from_file(harness: Harness, rows: int) -> tuple[float, int]:
    with tempfile.TemporaryDirectory(dir=harness.models_folder) as scratch:
        source, results = Path(scratch, "rows.jsonl"), Path(scratch, "results.jsonl")
        with source.open("w") as file:
            for row in range(rows):
                record = {"id": row, "prompt": f"{row:06d} is next", "max_new_tokens": 4}
                print(json.dumps(record), file=file)

        seconds, peak = _run_command(harness, "generate", source, "--output", results)
        with results.open("rb") as file:
            if sum(1 for _ in file) != rows:
                raise WrongWork("`kvfork generate` did not write one result a row.")
    return seconds, peak


def parquet_part(harness: Harness) -> Iterator[Figure]:
    harness.model_source(TINY)
    peaks = []
    with tempfile.TemporaryDirectory(dir=harness.models_folder) as scratch:
        for rows in 10_000, 100_000:
            source, results = Path(scratch, f"{rows}.parquet"), Path(scratch, f"{rows}-out.parquet")
            in_new_process(_write_texts, source, rows)
            # A cache that the smaller run fills too, lest its growth hide the files'.
            arguments = ("score", source, "--output", results, "--memory", "32MB")
            peaks.append(in_new_process(_run_command, harness, *arguments)[1])
            if in_new_process(_read_ids, results) != list(range(rows)):
                raise WrongWork("`kvfork score` did not write one result a row.")
    small, large = peaks
    what = "`kvfork score` from and to Parquet, 100,000 rows over 10,000: peak memory"
    basis = f"{large / 1e6:.0f} MB and {small / 1e6:.0f} MB"
    yield Figure("parquet", what, large / small, SLACK, "{:.2f}", basis)


def _write_texts(path: Path, rows: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    texts = [f"{row:06d} is next" for row in range(rows)]
    pq.write_table(pa.table({"id": range(rows), "text": texts}), path)


def _read_ids(path: Path) -> list[int]:
    import pyarrow.parquet as pq

    return pq.read_table(path, columns=["id"])["id"].to_pylist()


def _run_command(harness: Harness, *arguments: object) -> tuple[float, int]:
    """Its seconds, and the process's peak memory."""
    from kvfork.cli import main  # Here, to keep it out of the other parts' memory.

    arguments += ("--threads", harness.threads, "--model", harness.model_source(TINY))
    start = time.perf_counter()
    try:
        main(list(map(str, arguments)))
    except SystemExit as end:
        if end.code:
            raise WrongWork(f"`kvfork {arguments[0]}` ended with status {end.code}.") from None
    return time.perf_counter() - start, peak_memory()
