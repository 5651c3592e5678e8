"""What a 3B model in Q4_K_M takes to load and to hold. The table goes to stdout."""

import subprocess
import sys
from pathlib import Path

import click

import kvfork
from bench import options, page, workloads
from bench.harness import generate, in_new_process, model_source, peak_memory, read
from bench.machine import measure_machine
from bench.peers.engines import OURS, Installation
from bench.report import Figure, markdown
from bench.shapes import LLAMA_3B

_ROUNDS = 3
# Each prints the seconds from a process that has imported its library to a first token.
_FIRST_TOKEN = {
    OURS: """from kvfork import load
start = time.perf_counter()
load(file, threads=threads, progress=False).generate([0], max_new_tokens=1)""",
    "llama.cpp": """import llama_cpp as api
start = time.perf_counter()
api.llama_backend_init()
settings = api.llama_context_default_params()
settings.n_threads = settings.n_threads_batch = threads
model = api.llama_model_load_from_file(file.encode(), api.llama_model_default_params())
context = api.llama_init_from_model(model, settings)
assert api.llama_decode(context, api.llama_batch_get_one((api.llama_token * 1)(0), 1)) == 0
api.llama_synchronize(context)""",
}


def _seconds_to_load(peers: Installation, engine: str, file: str, threads: int) -> float:
    code = f"import time\nfile, threads = {file!r}, {threads}\n{_FIRST_TOKEN[engine]}\n"
    command = [peers.python(engine), "-c", code + "print(time.perf_counter() - start)"]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def _read_and_ask(file: str, threads: int) -> tuple[int, int]:
    with kvfork.load(file, threads=threads) as model:
        generate(model, workloads.ask(16), read(model, workloads.DOCUMENT_TOKENS))
        return peak_memory(), model.info().weight_bytes


@click.command(context_settings={"show_default": True})
@options.tools
@options.models
@options.threads
@options.page
@options.peers
def main(
    tools: Path, models: Path, threads: int | None, page_path: Path | None, folder: Path
) -> None:
    peers = Installation(folder)
    file = peers.model(OURS, model_source(LLAMA_3B, models), "Q4_K_M")
    machine, size = measure_machine(tools, threads), Path(file).stat().st_size
    times = {engine: [] for engine in _FIRST_TOKEN}
    for _ in range(_ROUNDS):
        for engine, seconds in times.items():
            seconds.append(_seconds_to_load(peers, engine, file, machine.threads))
        print(times, file=sys.stderr)
    ours, theirs = map(min, times.values())
    peak, weights = in_new_process(_read_and_ask, file, machine.threads)
    figures = [
        (
            "weights over the file",
            weights / size,
            1.15,
            "{:.2f}",
            f"{weights / 1e6:,.0f} and {size / 1e6:,.0f} MB",
        ),
        ("`read` and `ask16`: peak", peak / 1e6, 3500, "{:,.0f} MB", "loading included"),
        (
            "time to load and give a token, over llama.cpp's",
            ours / theirs,
            2,
            "{:.2f}",
            f"{ours:.2f} s and {theirs:.2f} s, with the file in the system's cache",
        ),
    ]
    rows = [Figure("gguf", f"llama-3b, {what}", *rest) for what, *rest in figures]
    print(text := markdown(machine, _ROUNDS, rows))
    if page_path:
        page.fill(page_path, "gguf", text)


if __name__ == "__main__":
    main()
