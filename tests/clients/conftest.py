"""One server with a small model that knows tools, and clients that call out to nothing else."""

import os
import sys
import tempfile
import threading

import pytest
from serve_process import listening
from weather import KEY, MODEL

_scratch = tempfile.TemporaryDirectory()
# The clients read these as they are imported.
os.environ.update(
    DO_NOT_TRACK="1",
    DSPY_CACHEDIR=_scratch.name,
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="true",
    LITELLM_LOCAL_MODEL_COST_MAP="true",
    LITELLM_MODE="PRODUCTION",  # Otherwise it loads any .env file that it finds.
    LOGFIRE_SEND_TO_LOGFIRE="false",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    no_proxy="127.0.0.1",
)
_other_hosts = []


def _keep_to_loopback(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        _other_hosts.append(host)
        raise OSError(f"these tests may not reach {host}")


sys.addaudithook(_keep_to_loopback)


@pytest.fixture(autouse=True)
def only_loopback():
    """A client may swallow the error, so a new release's telemetry shows only here."""
    yield
    assert _other_hosts == []


@pytest.fixture(scope="session")
def url():
    command = ["kvfork", "serve", "--model=ibm-granite/granite-4.0-350m", f"--name={MODEL}"]
    command += ["--port=0", f"--api-key={KEY}", "--pooling=mean", "--context-length=2048"]
    with listening([*command, "--memory=1GB"]) as (process, address):
        # The log has a line a request, and would fill the pipe.
        threading.Thread(target=process.stderr.read, daemon=True).start()
        yield f"{address}/v1"
