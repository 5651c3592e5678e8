"""Takes questions one at a time, from a person at a terminal or from a program on a pipe."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import click

from kvfork.cli import terminal
from kvfork.cli.text_files import STDIN, open_text

# Shows the answers, and says whether every question got one.
Answer: TypeAlias = Callable[[Sequence[str]], bool]


def converse(answer: Answer, encoding: str | None) -> bool:
    """Runs until standard input ends. False if a piped question got no answer."""
    if sys.stdin is not None and sys.stdin.isatty():
        return _prompt_loop(answer)
    return _answer_piped(answer, encoding)


def _prompt_loop(answer: Answer) -> bool:
    # With readline, input() can edit and recall lines, but it prompts on stdout.
    if sys.stdout.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401
    terminal.note("Type a question. Ctrl-C stops an answer, and Ctrl-D ends.")
    while True:
        try:
            question = _typed_line("> ").strip()
        except EOFError:
            terminal.note("")
            return True
        except UnicodeDecodeError:
            terminal.report(f"the terminal did not send {sys.stdin.encoding}: check its settings")
            continue
        try:
            if question:
                answer([question])
        except KeyboardInterrupt:
            terminal.note("stopped")


def _typed_line(prompt: str) -> str:
    if sys.stdout.isatty():
        return input(prompt)
    click.echo(prompt, nl=False, err=True)
    return input()


def _answer_piped(answer: Answer, encoding: str | None) -> bool:
    """Answers each line as it comes, so that another program can hold a conversation."""
    with open_text(STDIN, encoding) as file:
        outcomes = [answer([line.strip()]) for line in file.sound_lines() if line.strip()]
    if not outcomes:
        terminal.warn("no question was asked")
    return all(outcomes)
