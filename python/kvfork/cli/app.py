"""The entry point: the list of commands, and how each kind of failure ends one."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import kvfork
from kvfork.cli import failures, terminal, unquoted
from kvfork.cli.commands.ask import ask
from kvfork.cli.commands.branch import branch
from kvfork.cli.commands.evaluate import evaluate
from kvfork.cli.commands.extract import extract
from kvfork.cli.commands.generate import generate
from kvfork.cli.commands.info import info
from kvfork.cli.commands.score import score
from kvfork.cli.commands.serve import serve
from kvfork.cli.commands.store import store_commands
from kvfork.cli.commands.surprisal import surprisal


class _Commands(click.Group):
    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _ending_cleanly():  # --help and --version write here.
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with _ending_cleanly(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: terminal.warn(
                failures.in_flags(str(message))
            )
            try:
                return super().invoke(ctx)
            except click.UsageError as error:
                if "unexpected extra argument" in error.message:
                    advice = f"{error.message}: {unquoted.ADVICE}"
                    raise click.UsageError(advice, error.ctx) from None
                raise


@contextmanager
def _ending_cleanly() -> Iterator[None]:
    """Turns what is no fault of the program into a line on stderr and an exit status."""
    _replace_closed_streams()
    status = failures.FAILED
    try:
        yield
        return
    except KeyboardInterrupt:
        terminal.note("interrupted")
        status = failures.INTERRUPTED
    except BrokenPipeError:
        _abandon_broken_streams()
        status = failures.PIPE_CLOSED
    except failures.CommandError as error:
        terminal.report(str(error))
        status = error.status
    except ImportError as error:  # That of an extra names it.
        terminal.report(str(error))
    except kvfork.Error as error:
        terminal.report(failures.in_flags(str(error)))
    except OSError as error:
        _abandon_broken_streams()
        where = f"{error.filename}: " if error.filename else ""
        terminal.report(f"{where}{error.strerror or error}")
    except MemoryError:
        terminal.report("out of memory: use a smaller model or input, or a smaller --memory")
    raise click.exceptions.Exit(status)


def _replace_closed_streams() -> None:
    """Python has None for a stream that was closed at the start, as by `2>&-`."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115


def _abandon_broken_streams() -> None:
    """Python flushes them at exit, and would complain a second time of a write that failed."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@click.group(
    cls=_Commands,
    commands=[
        ask,
        branch,
        evaluate,
        extract,
        generate,
        info,
        score,
        serve,
        store_commands,
        surprisal,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(kvfork.__version__, message="kvfork %(version)s")
def main() -> None:
    """Run a language model that computes a shared prefix once.

    Results go to stdout, progress and notes to stderr.
    """
