"""Takes questions one at a time, from a person at a terminal or from a program on a pipe."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import click

import kvfork
from kvfork.cli import terminal
from kvfork.cli.text_files import STDIN, open_text

Exchange: TypeAlias = tuple[str, kvfork.Generation]
# Shows the answers to questions that follow some exchanges. A question that failed gets None.
Answer: TypeAlias = Callable[
    [Sequence[str], Sequence[Exchange]], Sequence[kvfork.Generation | None]
]

_FOLLOW_UP = re.compile(r"\+(?!\d)\s*")  # As in +44, a sign before a digit is text.


class _Conversation:
    """A follow-up sees the last question that stood alone, and the follow-ups since."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._history: list[Exchange] = []

    def take(self, line: str) -> bool:
        """Says whether the line got its answer."""
        if mark := _FOLLOW_UP.match(line):
            line = line[mark.end() :]
            if not self._history:
                terminal.warn("there is no answer to go on from, so this is asked alone")
        else:
            self._history = []
        (answer,) = self._answer([line], self._history)
        if answer is not None:
            self._history.append((line, answer))
        return answer is not None


def converse(answer: Answer, encoding: str | None) -> bool:
    """Runs until standard input ends. False if a piped question got no answer."""
    if sys.stdin is not None and sys.stdin.isatty():
        return _prompt_loop(_Conversation(answer))
    return _answer_piped(_Conversation(answer), encoding)


def _prompt_loop(conversation: _Conversation) -> bool:
    # With readline, input() can edit and recall lines, but it prompts on stdout.
    if sys.stdout.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401
    terminal.note("Type a question. Each stands alone; start it with + to follow up on the last.")
    terminal.note("Ctrl-C stops an answer, and Ctrl-D ends.")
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
                conversation.take(question)
        except KeyboardInterrupt:
            terminal.note("stopped")


def _typed_line(prompt: str) -> str:
    if sys.stdout.isatty():
        return input(prompt)
    click.echo(prompt, nl=False, err=True)
    return input()


def _answer_piped(conversation: _Conversation, encoding: str | None) -> bool:
    """Answers each line as it comes, so that another program can hold a conversation."""
    with open_text(STDIN, encoding) as file:
        outcomes = [conversation.take(line.strip()) for line in file.sound_lines() if line.strip()]
    if not outcomes:
        terminal.warn("no question was asked")
    return all(outcomes)
