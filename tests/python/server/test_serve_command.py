"""`kvfork serve` as a real process."""

import signal
import socket
import sys
from contextlib import closing

import httpx
import pytest
from click.testing import CliRunner
from serve_process import SERVE, listening
from serving import PATIENCE, Client, receive_until, wait_until

from kvfork.cli import main


@pytest.fixture(autouse=True)
def no_key_of_the_users(monkeypatch):
    monkeypatch.delenv("KVFORK_API_KEY", raising=False)
    monkeypatch.delenv("KVFORK_NAMED_KEY", raising=False)


def serve(folder, *flags, **environment):
    return listening([*SERVE, "-m", folder, "--port=0", "--threads=1", *flags], **environment)


def is_closed(client):
    try:
        client.connect().close()
    except (ConnectionRefusedError, ConnectionResetError):
        return True
    return False


def test_sigterm_lets_a_running_request_finish_and_the_log_holds_no_secret(long_folder):
    with (
        serve(long_folder, "--name=tiny", KVFORK_API_KEY="secret-1 secret-2") as (process, url),
        closing(Client(url, "secret-2")) as client,
    ):
        assert httpx.get(f"{url}/v1/models?key=secret-1", trust_env=False).status_code == 401
        assert client.refusal("/secret", 404)
        assert client.refusal("/v1/documents/secret/ask", 404, questions="secret")
        assert client.refusal("/v1/completions", prompt="secret", secret="secret")

        body = {"model": "tiny", "prompt": "secret", "max_tokens": 2000, "ignore_eos": True}
        body |= {"n": 2, "stream": True, "stream_options": {"include_usage": True}}
        with client.start("/v1/completions", **body) as stream:
            receive_until(stream, b"data: ")
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: is_closed(client))
            assert b'"completion_tokens":4000' in receive_until(stream, b"[DONE]")
        assert process.wait(PATIENCE) == 0
        log = process.stderr.read()
    assert "POST /v1/completions 200" in log
    assert "secret" not in log


def test_the_flags_that_set_defaults_reach_the_routes(llama_folder, llama):
    with (
        serve(llama_folder, "--pooling=last", "--special-tokens") as (_, url),
        closing(Client(url)) as client,
    ):
        (found,) = client.post("/v1/embeddings", input="Owls hunt.")["data"]
        usage = client.post("/v1/completions", prompt="<|eot_id|>", max_tokens=1)["usage"]
    assert [found["embedding"]] == llama.embed(["Owls hunt."], pooling="last").tolist()
    assert usage["prompt_tokens"] == 2  # With BOS.


def test_a_second_ctrl_c_drops_running_requests(long_folder):
    with serve(long_folder) as (process, url), closing(Client(url)) as client:
        with client.start("/v1/score", texts=[7] * 250_000):
            wait_until(lambda: client.metric("computed_tokens_total") > 1)
            process.send_signal(signal.SIGINT)
            wait_until(lambda: is_closed(client))
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 0
        log = process.stderr.read()
    assert "/v1/score 200" not in log
    assert "Traceback" not in log


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host", "0.0.0.0"], "give --api-key or set KVFORK_API_KEY"),
        (["--host", ""], "--no-api-key"),
        (["--allow-host", "models.example"], "could reach models.example"),
        (["--allow-host", "https://models.example"], "bare name"),
        (["--api-key", ""], "key is empty"),
        (["--api-key", "a", "--no-api-key"], "but so is --api-key"),
    ],
)
def test_a_call_that_would_let_in_strangers_is_refused_before_listening(
    flags, message, monkeypatch
):
    monkeypatch.setattr("kvfork.server.running.listen", lambda *_: pytest.fail("it listened"))
    result = CliRunner().invoke(main, ["serve", *flags], catch_exceptions=False)
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_port_in_use_is_named(llama_folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(main, ["serve", "-m", str(llama_folder), "--port", port])
    assert result.exit_code == 1
    assert f"port {port}: Address already in use" in result.stderr


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "kvfork.server.running")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    result = CliRunner().invoke(main, ["serve", "--port", "0"], catch_exceptions=False)
    assert result.exit_code == 1
    assert 'pip install "kvfork[server]"' in result.stderr
