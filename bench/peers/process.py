"""Runs a job in a process of the engine's own environment."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator

from bench.peers.engines import ENVIRONMENT, Installation
from bench.peers.job import Job
from bench.peers.results import Result


def perform(engine: str, job: Job, peers: Installation) -> Iterator[Result]:
    """Also prints each result to stderr as it comes."""
    name = f"{engine}-{job.device}-{next(iter(job.measured.tasks))}-{job.dtype}.log"
    log = peers.folder / "logs" / name.replace(" ", "-")
    log.parent.mkdir(parents=True, exist_ok=True)
    reading, writing = os.pipe()
    command = [peers.python(engine), "-m", "bench.peers.worker", str(writing)]
    with log.open("w") as chatter, os.fdopen(reading) as lines:
        streams = {"stdin": subprocess.PIPE, "stdout": chatter, "stderr": chatter}
        with subprocess.Popen(command, env=ENVIRONMENT, pass_fds=[writing], **streams) as worker:
            os.close(writing)
            with worker.stdin:
                pickle.dump(job, worker.stdin)
            for line in lines:
                result = Result(engine=engine, dtype=job.dtype, **json.loads(line))
                print(engine, result.part, job.dtype, f"{result.seconds:.3f} s", file=sys.stderr)
                yield result
    if worker.returncode:
        raise ChildProcessError(f"{engine} ended with status {worker.returncode}: see {log}.")
