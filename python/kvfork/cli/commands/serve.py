"""`kvfork serve`: the HTTP server."""

import logging
import os
import re
import resource
import signal
import sys
from pathlib import Path

import click

from kvfork._document.catalogue.entries import OWNER_NAME, OWNER_NAME_RULE
from kvfork.cli import terminal
from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.options.bundle import Decorator, bundle
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.store import store_limit_option
from kvfork.server.defaults import Defaults
from kvfork.server.limits import Limits

_NAMED_KEYS = "KVFORK_NAMED_KEY"


def _limit(flag: str, field: str, metavar: str, meaning: str) -> Decorator:
    return click.option(
        flag,
        field,
        type=click.IntRange(min=1),
        default=getattr(Limits, field),
        show_default=True,
        metavar=metavar,
        help=meaning,
    )


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 is any."
)
@click.option(
    "--api-key",
    "keys",
    multiple=True,
    envvar="KVFORK_API_KEY",
    show_envvar=True,
    metavar="KEY",
    help="A key that clients must send. Repeat it to give each their own documents and cache.",
)
@click.option(
    "--named-key",
    "named_keys",
    nargs=2,
    multiple=True,
    metavar="NAME KEY",
    help=f"A key of the owner NAME, who may have several.  [env var: {_NAMED_KEYS}]",
)
@click.option("--no-api-key", is_flag=True, help="Let in anyone who can reach --host.")
@click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    metavar="NAME",
    help="The name under which a proxy offers this server.",
)
@click.option("--name", metavar="NAME", help="What clients call the model. By default, its own.")
@click.option(
    "--store",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    metavar="DIR",
    help="A folder that keeps documents across restarts. By default, nothing is written.",
)
@store_limit_option
@bundle(
    "defaults",
    Defaults,
    click.option(
        "--special-tokens",
        is_flag=True,
        help="Read their spellings as tokens in every prompt of /v1/completions.",
    ),
    click.option(
        "--pooling",
        type=click.Choice(["mean", "last"]),
        help="How /v1/embeddings makes one vector of a text. By default, the model's own way.",
    ),
)
@bundle(
    "limits",
    Limits,
    _limit("--max-body", "body_bytes", "BYTES", "The largest request, but for a file."),
    _limit("--max-upload", "upload_bytes", "BYTES", "The largest request with a file."),
    _limit("--max-requests", "requests", "N", "Requests in progress, for each owner."),
    _limit("--max-documents", "documents", "N", "Documents, for each owner."),
    _limit("--stall-timeout", "stall_seconds", "SECONDS", "How long to wait for a stalled client."),
    _limit("--shutdown-timeout", "shutdown_seconds", "SECONDS", "How long requests get to finish."),
)
@model_options()
def serve(
    *,
    host: str,
    port: int,
    keys: tuple[str, ...],
    named_keys: tuple[tuple[str, str], ...],
    no_api_key: bool,
    hosts: tuple[str, ...],
    name: str | None,
    store: Path | None,
    store_limit: str,
    defaults: Defaults,
    limits: Limits,
    loader: ModelOptions,
) -> None:
    """Serve the OpenAI API, documents, and a page to ask from.

    Ctrl-C or SIGTERM lets running requests finish. A second Ctrl-C drops them.
    """
    try:
        from kvfork.server.access import Access, is_loopback
        from kvfork.server.running import Server, listen
    except ModuleNotFoundError as error:
        raise CommandError(f'{error.name} is missing: pip install "kvfork[server]"') from None

    named_keys = named_keys or _named_keys_from_environment()
    every_key = (*keys, *(key for _, key in named_keys))
    _check_access(host, every_key, hosts, loopback=is_loopback(host), no_api_key=no_api_key)
    _check_owners(named_keys, every_key)
    access = Access(keys, named_keys=named_keys, loopback=is_loopback(host), hosts=hosts)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # Each connection takes one.
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        listener = listen(host, port)  # Before the model, which may take minutes to fetch.
    except OSError as error:
        raise CommandError(
            f"cannot listen on {host}, port {port}: {error.strerror}; give another --host or --port"
        ) from None

    logging.basicConfig(stream=sys.stderr, format="%(asctime)s %(message)s")
    logging.getLogger("kvfork.server").setLevel(logging.INFO)
    with listener, loader.load(store=store, store_limit=store_limit) as model:
        name = name or model.info().name
        server = Server(model, listener, name=name, access=access, limits=limits, defaults=defaults)
        # uvicorn raises the signal again after it has shut down, which is no failure here.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: server.stop())
        terminal.note(f"Serving {name} at {server.url}")
        server.run()


def _named_keys_from_environment() -> tuple[tuple[str, str], ...]:
    """Click would drop a last word that has no partner."""
    words = os.environ.get(_NAMED_KEYS, "").split()
    if len(words) % 2:
        raise WrongCallError(
            f"{_NAMED_KEYS} has an odd number of words; give NAME KEY NAME KEY ..."
        )
    return tuple(zip(words[::2], words[1::2], strict=True))


def _check_owners(named_keys: tuple[tuple[str, str], ...], every_key: tuple[str, ...]) -> None:
    """No message quotes a name, which may be a key in the wrong place."""
    if not all(OWNER_NAME.fullmatch(name) for name, _ in named_keys):
        raise WrongCallError(f"--named-key takes NAME and then KEY, and NAME is {OWNER_NAME_RULE}")
    if any(name in every_key for name, _ in named_keys):
        raise WrongCallError("a NAME of --named-key is also a key, but names are not kept secret")
    if len(set(named_keys)) > len({key for _, key in named_keys}):
        raise WrongCallError("--named-key gives one key two owners; give each a key of their own")


def _check_access(
    host: str, keys: tuple[str, ...], hosts: tuple[str, ...], *, loopback: bool, no_api_key: bool
) -> None:
    if not all(re.fullmatch(r"[!-~]+", key) for key in keys):
        raise WrongCallError("an API key is empty, or has a space or a character outside ASCII")
    if not all(re.fullmatch(r"[\w.-]+", name) for name in hosts):
        raise WrongCallError("--allow-host takes a bare name, as in models.example.org")
    if keys and no_api_key:
        raise WrongCallError(
            "--no-api-key is given, but so is --api-key, --named-key, or the variable of one"
        )
    if not (keys or no_api_key) and (hosts or not loopback):
        raise WrongCallError(
            f"other machines could reach {hosts[0] if hosts else host or 'the server'}: give "
            "--api-key or set KVFORK_API_KEY, or let anyone in with --no-api-key"
        )
