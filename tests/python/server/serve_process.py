"""`kvfork serve` in a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager

SERVE = [sys.executable, "-m", "kvfork", "serve"]


@contextmanager
def listening(command, **environment):
    """Yields the process, and the address that it printed. The rest of its stderr is unread."""
    with subprocess.Popen(
        command, env=os.environ | environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            yield process, url
        finally:
            process.kill()
