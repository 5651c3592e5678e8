"""`kvfork ask`: answers questions about a document, or a folder of them."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click

import kvfork
from kvfork._batch.fields import given
from kvfork.cli import failures, terminal, unquoted
from kvfork.cli.answers import show_answers
from kvfork.cli.conversation import converse
from kvfork.cli.document_files import find_documents
from kvfork.cli.failures import WrongCallError
from kvfork.cli.file_roles import FileCommand, InputPath, OutputPath
from kvfork.cli.limits import MAX_QUESTIONS
from kvfork.cli.options.encoding import encoding_option
from kvfork.cli.options.generation import (
    MAX_NEW_TOKENS,
    check_settings,
    check_template,
    generation_options,
    instructions_option,
    template_options,
)
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.prefix import on_mismatch_option
from kvfork.cli.options.store import StoreOptions, store_options
from kvfork.cli.subjects import Reader, read_input
from kvfork.cli.tables.lists import read_list
from kvfork.cli.text_files import STDIN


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
@click.option("--sources", is_flag=True, help="Show the text that supports each answer.")
@click.option("--answer-start", metavar="TEXT", help="Begin each answer so, as in 'The fee is £'.")
@instructions_option
@template_options
@click.option(
    "--library",
    type=OutputPath(),
    help="Keep a folder's or a long text's catalogue in this file, for the next run.",
)
@store_options(by_default=True)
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
    sources: bool,
    answer_start: str | None,
    instructions: str | None,
    template: dict[str, Any],
    library: Path | None,
    kept: StoreOptions,
    on_mismatch: Literal["error", "recompute"],
    encoding: str | None,
    settings: dict[str, Any],
    loader: ModelOptions,
) -> None:
    """Answer questions about a document, or a folder of them.

    DOCUMENT is a PDF, .docx, HTML, .eml, Markdown or text file, a folder, - for standard input, or
    a saved document (.kvf). Of a folder or a long text, only the passages found are read. With no
    question, it asks for them one by one. No question sees another, unless it follows up with +.
    """
    unquoted.check_questions(questions, instructions)
    if document == STDIN and (questions_file == STDIN or not (questions or questions_file)):
        raise WrongCallError("standard input holds the document: give the questions as arguments")
    is_folder = document != STDIN and os.path.isdir(document)  # noqa: PTH112
    source = find_documents([document]) if is_folder else read_input(document, encoding)
    layout = given(instructions=instructions) | template
    if isinstance(source, Path) and layout:
        flag = next(iter(layout)).replace("_", "-")
        raise WrongCallError(f"--{flag} cannot be changed in {source}: give its text instead")
    _warn_of_files(questions)
    if questions_file is not None:
        questions += tuple(read_list(questions_file, "question", MAX_QUESTIONS, encoding))

    with loader.load(store=kept.store, store_limit=kept.limit) as model:
        check_settings(model, settings)
        check_template(model, loader.model, template)
        reader = Reader(model, layout, kept.store, library)
        if isinstance(source, Path):
            subject = reader.saved(source, on_mismatch)
        elif isinstance(source, kvfork.FileText):
            with failures.naming(document):
                subject = reader.text(source, settings.get("max_new_tokens", MAX_NEW_TOKENS))
        else:
            subject = reader.folder(document, source, encoding)

        asked = partial(subject.ask, answer_start=answer_start, **settings)
        answer = partial(
            show_answers, asked, with_sources=sources or subject.is_searched, as_json=as_json
        )
        all_answered = all(answer(questions)) if questions else converse(answer, encoding)
    if not (all_answered and subject.is_complete):
        raise click.exceptions.Exit(failures.FAILED)


def _warn_of_files(questions: tuple[str, ...]) -> None:
    """As from `kvfork ask *.txt`. Path.is_file would raise for a long question."""
    if name := next(filter(os.path.isfile, questions), None):
        terminal.warn(
            f"{name!r} is a file, but is asked as a question: give one document or a folder, "
            "and a file of questions with --questions"
        )
