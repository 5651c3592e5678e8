"""How speed follows the number of threads, on one layer of llama-1b."""

import json
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench import workloads
from bench.harness import Harness, generate, read, timed
from bench.report import Figure
from bench.shapes import LLAMA_1B, LLAMA_SLICE

_IDLE_SECONDS = 2


def threads_part(harness: Harness) -> Iterator[Figure]:
    cores, name = harness.threads, LLAMA_SLICE.name
    times = {count: _times(replace(harness, threads=count)) for count in {1, 2, cores, 4 * cores}}

    one, two = times[1]["read"], times[2]["read"]
    what = f"{name}, `read`: the speed of two threads over that of one"
    basis = f"{two:.2f} s and {one:.2f} s"
    yield Figure("threads", what, one / two, 1.8, "{:.2f}", basis, at_least=True)

    for part, usual in times[cores].items():
        crowded = times[4 * cores][part]
        what = f"{name}, `{part}`: the time that threads={4 * cores} adds to threads={cores}"
        basis = f"{crowded:.3f} s and {usual:.3f} s"
        yield Figure("threads", what, crowded / usual - 1, 0.25, "{:.1%}", basis)

    with harness.load(LLAMA_SLICE) as model:
        generate(model, workloads.Generating([16], [4]))
        start = time.process_time()
        time.sleep(_IDLE_SECONDS)
        used = time.process_time() - start
    what = "the share of a core that an idle model uses"
    basis = f"{1000 * used:.1f} ms in the {_IDLE_SECONDS} s after a call"
    yield Figure("threads", what, used / _IDLE_SECONDS, 0.005, "{:.2%}", basis)


def cores_part(harness: Harness) -> Iterator[Figure]:
    ask = workloads.ASKS["ask64"]
    for tokens in (workloads.DOCUMENT_TOKENS, workloads.LONG_TOKENS):
        command = [harness.tools.resolve() / "kvfork_cores", harness.model_source(LLAMA_SLICE)]
        command += map(str, [LLAMA_1B.layers, tokens, ask.new_tokens[0], *ask.prompt_tokens])
        lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
        for part, name in (("read", "read"), ("ask", "ask64")):
            one, *many = (run for run in map(json.loads, lines) if run["part"] == part)
            shares = {run["cores"]: one["seconds"] / run["seconds"] / run["cores"] for run in many}
            what = f"`{name}` at {tokens:,} tokens, simulated: the least share of a linear speed-up"
            basis = ", ".join(f"{share:.1%} on {cores}" for cores, share in shares.items())
            basis += f"; {one['seconds']:.1f} s on one core"
            yield Figure("cores", what, min(shares.values()), 0.8, "{:.1%}", basis, at_least=True)


def _times(harness: Harness) -> dict[str, float]:
    with harness.load(LLAMA_SLICE) as model:
        reading = partial(read, model, workloads.DOCUMENT_TOKENS)
        times = {"read": harness.fastest(model, lambda: reading().release())}
        model.clear_cache()
        ask = partial(generate, model, workloads.ASKS["ask1"], reading())
        return times | {"ask1": min(timed(model, ask) for _ in range(3 * harness.repeats))}
