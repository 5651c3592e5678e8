"""`--ray`: the pool of workers that runs a file's rows."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import kvfork
from kvfork._batch.ray.cluster import connect
from kvfork._batch.ray.plan import make_plan
from kvfork._batch.ray.pool import Pool, Prepare
from kvfork.cli import failures, terminal
from kvfork.cli.options.batch import RayOptions
from kvfork.cli.options.model import ModelOptions

# isort: split
import ray  # After kvfork's modules, which name the extra if it is missing.


@contextmanager
def open_pool(
    options: RayOptions, loader: ModelOptions, prepare: Prepare, expected: kvfork.ModelInfo
) -> Iterator[Pool]:
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints there, among the results.
        stack.callback(ray.shutdown)
        try:
            connect(options.address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            where = f"join Ray at {options.address}" if options.address else "start Ray"
            raise failures.CommandError(f"cannot {where}: {error}") from None
        with failures.blaming_flags([]):
            plan = make_plan(options.workers, loader.threads, asdict(loader))
        terminal.note(
            f"running on {terminal.counted(plan.workers, 'worker')} "
            f"with {terminal.counted(plan.threads, 'core')} each"
        )
        load = partial(_load, loader, Path.cwd())
        yield Pool(plan, load, prepare, terminal.warn, expected)  # It ends with Ray.


def _load(loader: ModelOptions, folder: Path, threads: int) -> kvfork.Model:
    with suppress(OSError):  # Relative paths are the command's.
        os.chdir(folder)
    return replace(loader, threads=threads).load()
