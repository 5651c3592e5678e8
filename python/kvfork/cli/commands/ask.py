"""`kvfork ask`: reads a document once and answers questions about it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click

import kvfork
from kvfork._batch.fields import given
from kvfork.cli import failures, terminal, unquoted
from kvfork.cli.answers import show_answers
from kvfork.cli.conversation import converse
from kvfork.cli.failures import WrongCallError
from kvfork.cli.file_roles import FileCommand, InputPath
from kvfork.cli.limits import MAX_QUESTIONS
from kvfork.cli.options.encoding import encoding_option
from kvfork.cli.options.generation import check_settings, generation_options, template_options
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.prefix import on_mismatch_option
from kvfork.cli.options.store import store_limit_option, store_option
from kvfork.cli.tables.lists import read_list
from kvfork.cli.text_files import STDIN, read_text_or_saved


@click.command(cls=FileCommand)
@click.argument("document", type=InputPath())
@click.argument("questions", metavar="[QUESTION]...", nargs=-1)
@click.option(
    "--questions",
    "questions_file",
    type=InputPath(),
    help="Questions: one on each line, in a table's column 'question', or in JSON.",
)
@click.option("--json", "as_json", is_flag=True, help="Write a line of JSON for each question.")
@click.option("--instructions", metavar="TEXT", help="How to answer, as in 'Be brief.'")
@template_options
@store_option
@store_limit_option
@click.option("--no-store", is_flag=True, help="Neither read nor write the store.")
@on_mismatch_option
@encoding_option
@generation_options
@model_options()
def ask(
    *,
    document: str,
    questions: tuple[str, ...],
    questions_file: str | None,
    as_json: bool,
    instructions: str | None,
    template: dict[str, Any],
    store: Path | None,
    store_limit: str,
    no_store: bool,
    on_mismatch: Literal["error", "recompute"],
    encoding: str | None,
    settings: dict[str, Any],
    loader: ModelOptions,
) -> None:
    """Read a document once, and answer questions about it.

    DOCUMENT is a text file, - for standard input, or a saved document (.kvf). With no question,
    it asks for them one by one. No question sees another, or its answer.
    """
    unquoted.check_questions(questions, instructions)
    if no_store and store is not None:
        raise WrongCallError("give --store or --no-store, not both")
    if document == STDIN and (questions_file == STDIN or not (questions or questions_file)):
        raise WrongCallError("standard input holds the document: give the questions as arguments")
    source = read_text_or_saved(document, encoding)
    layout = given(instructions=instructions) | template
    if isinstance(source, Path) and layout:
        flag = next(iter(layout)).replace("_", "-")
        raise WrongCallError(f"--{flag} cannot be changed in {source}: give its text instead")
    _warn_of_files(questions)
    if questions_file is not None:
        questions += tuple(read_list(questions_file, "question", MAX_QUESTIONS, encoding))

    kept_in = None if no_store else kvfork.Store(store)
    with loader.load(store=kept_in, store_limit=store_limit) as model:
        check_settings(model, settings)
        if "template_args" in template and not model.has_chat_template:
            raise WrongCallError(f"{loader.model} has no chat template: drop --template-args")
        started = time.monotonic()
        if isinstance(source, Path):
            read = model.load_document(source, on_mismatch=on_mismatch)
        else:
            with failures.naming(document), _telling_what_is_kept(model, kept_in):
                read = model.read(source, literal=True, **layout)
        _describe_reading(read.prefix, time.monotonic() - started)

        answer = partial(show_answers, read, settings=settings, as_json=as_json)
        all_answered = answer(questions) if questions else converse(answer, encoding)
    if not all_answered:
        raise click.exceptions.Exit(failures.FAILED)


def _warn_of_files(questions: tuple[str, ...]) -> None:
    """As from `kvfork ask *.txt`. Path.is_file would raise for a long question."""
    if name := next(filter(os.path.isfile, questions), None):
        terminal.warn(
            f"{name!r} is a file, but is asked as a question: give one document, "
            "and a file of questions with --questions"
        )


@contextmanager
def _telling_what_is_kept(model: kvfork.Model, store: kvfork.Store | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if store is not None and model.stats().computed_tokens:
            terminal.note(
                f"the part that was read is kept in {store.folder}; the next run goes on from it"
            )
        raise


def _describe_reading(prefix: kvfork.Prefix, seconds: float) -> None:
    terminal.note(
        f"document: {terminal.counted(len(prefix), 'token')}, {prefix.cached_tokens:,} reused, "
        f"{len(prefix) - prefix.cached_tokens:,} computed, in {seconds:.1f} s"
    )
    if prefix.stored_at is not None:
        terminal.note(f"kept in {prefix.stored_at}")
