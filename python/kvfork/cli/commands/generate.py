"""`kvfork generate`: continues each row of a file."""

from functools import partial
from typing import Any

import click

import kvfork
from kvfork._batch import jobs
from kvfork._batch.fields import given, one_text
from kvfork._batch.keyed_fields import KeyedFields
from kvfork.cli.batch import Prepared, run_table
from kvfork.cli.failures import WrongCallError, blaming_flags
from kvfork.cli.options.batch import BatchOptions, batch_options
from kvfork.cli.options.bundle import bundle
from kvfork.cli.options.generation import check_settings, generation_options, template_options
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.prefix import PrefixOptions, prefix_identity, prefix_options
from kvfork.cli.options.text import TextCommand, token_options, truncate_option
from kvfork.cli.tables.rows import Schema

_SETTINGS = {"n", *kvfork.GenerationSettings.__optional_keys__} - {"errors", "progress"}
_PROMPT_SETTINGS = {"truncate", "bos", "special_tokens"}
_CHAT_SETTINGS = {"template_args", "thinking", "continue_final_message"}
_SCHEMA = Schema(
    text_names=("prompt", "text"),
    fields=frozenset({"messages", *_CHAT_SETTINGS, *_SETTINGS, *_PROMPT_SETTINGS}),
)


@click.command(cls=TextCommand)
@batch_options(_SCHEMA)
@prefix_options
@click.option("--chat", is_flag=True, help="Give each prompt to the model as a user's message.")
@click.option("--system", metavar="TEXT", help="The same, after this system message.")
@template_options
@truncate_option
@token_options()
@click.option(
    "-n", "--n", type=int, metavar="N", help="Give this many samples, or beams, for each row."
)
@bundle(
    "beams",
    given,
    click.option("--num-beams", type=int, metavar="N", help="Search with this many beams."),
    click.option(
        "--length-penalty", type=float, metavar="X", help="Above 0, in favour of longer beams."
    ),
)
@generation_options
@model_options()
def generate(
    *,
    rows: BatchOptions,
    before: PrefixOptions,
    chat: bool,
    system: str | None,
    template: dict[str, Any],
    truncate: str | None,
    tokens: dict[str, Any],
    n: int | None,
    beams: dict[str, Any],
    settings: dict[str, Any],
    loader: ModelOptions,
) -> None:
    """Continue each prompt in a file.

    FILE has a prompt on each line, or is JSON Lines or a table; - is standard input. A JSON
    row may have settings of its own, as in {"id": 7, "prompt": "Once", "max_new_tokens": 20}.
    """
    opening: list[dict[str, str]] | None = [] if chat else None  # The messages before a prompt.
    if system is not None:
        opening = [{"role": "system", "content": system}]
    if opening is not None and (truncate or tokens or before.prefix_file):
        raise WrongCallError(
            "the chat template lays out a chat, so --chat and --system cannot go with "
            "--prefix-file, --truncate, --bos or --special-tokens; put shared text in --system"
        )
    settings |= given(n=n) | beams
    source = before.read(rows)

    def prepare(model: kvfork.Model) -> Prepared:
        check_settings(model, settings)
        with blaming_flags(tokens):
            model.tokenize([0], **tokens)
        if (opening is not None or template) and not model.has_chat_template:
            raise WrongCallError(f"{loader.model} has no chat template: run it without a chat")
        prefix, row_tokens = before.load(model, source, tokens)
        prompt_settings = given(truncate=truncate) | row_tokens
        as_prompt = partial(jobs.generate, model, prefix=prefix, **settings, **prompt_settings)
        as_chat = partial(jobs.chat, model, prefix=prefix, **settings, **template)

        def job(prompt: Any = None, messages: Any = None, **own: Any) -> jobs.Records:
            if (prompt is None) == (messages is None):
                raise kvfork.InputError("a row needs a prompt or messages, one of the two")
            if messages is None:
                if opening is None:
                    return as_prompt(prompt=prompt, **own)
                messages = [*opening, {"role": "user", "content": one_text("prompt", prompt)}]
            return as_chat(messages=messages, **own)

        identity = [prefix_identity(prefix), opening, settings | prompt_settings | template]
        keyed = KeyedFields(model, row_tokens.get("bos"))
        after_prefix = partial(keyed.of_prompt_after_prefix, settings.get("repetition_penalty"))
        may_think = model.has_reasoning and (opening is not None or is_json)
        fields = keyed.of_prompt if source is None else after_prefix
        return Prepared(job, [identity], fields, {"reasoning": str} if may_think else {})

    with rows.open_table() as table:
        is_json = table.format == "json"
        if template and opening is None and not is_json:
            raise WrongCallError("--template-args and --thinking are for a chat: add --chat")
        results = jobs.kinds_of(jobs.NO_GENERATION, kvfork.Generation)
        if n is not None or is_json:
            results = {"sample": int, **results}
        run_table(table, rows, loader, prepare, results, failure=jobs.NO_GENERATION)
