"""`kvfork generate`: continues each row of a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import click

import kvfork
from kvfork._batch.fields import given, is_list_of, one_text, with_number_keys
from kvfork._batch.keyed_fields import KeyedFields
from kvfork.cli import generations, tables
from kvfork.cli.batch import Batch
from kvfork.cli.failures import WrongCallError, blaming_flags
from kvfork.cli.jobs import Job
from kvfork.cli.options.batch import BatchOptions, batch_options
from kvfork.cli.options.generation import check_settings, generation_options
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.prefix import PrefixOptions, prefix_identity, prefix_options
from kvfork.cli.options.template import template_options
from kvfork.cli.options.text import TextCommand, token_options, truncate_option

_ROLES = ("system", "user", "assistant", "tool")
_SETTINGS = {"n", *kvfork.GenerationSettings.__optional_keys__} - {"errors", "progress"}
_PROMPT_SETTINGS = {"truncate", "bos", "special_tokens"}
_CHAT_SETTINGS = {"template_args", "thinking", "continue_final_message"}
_SCHEMA = tables.Schema(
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
@click.option("-n", "--n", type=int, metavar="N", help="Draw this many samples for each row.")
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
    settings: dict[str, Any],
    loader: ModelOptions,
) -> None:
    """Continue each prompt in a file.

    FILE has a prompt on each line, or is JSON Lines or a CSV table; - is standard input. A JSON
    row may have settings of its own, as in {"id": 7, "prompt": "Once", "max_new_tokens": 20}.
    """
    opening = _opening(chat, system)
    if opening is not None and (truncate or tokens or before.prefix_file):
        raise WrongCallError(
            "the chat template lays out a chat, so --chat and --system cannot go with "
            "--prefix-file, --truncate, --bos or --special-tokens; put shared text in --system"
        )
    settings |= given(n=n)
    source = before.read(rows)

    def prepare(model: kvfork.Model) -> Job:
        check_settings(model, settings)
        with blaming_flags(tokens):
            model.tokenize([0], **tokens)
        if (opening is not None or template) and not model.has_chat_template:
            raise WrongCallError(f"{loader.model} has no chat template: run it without a chat")
        prefix, row_tokens = before.load(model, source, tokens)
        prompt_settings = given(truncate=truncate) | row_tokens
        runner = _RowRunner(model, prefix, opening, settings, prompt_settings, template)
        identity = [prefix_identity(prefix), opening, settings | prompt_settings | template]
        keyed = KeyedFields(model, row_tokens.get("bos"))
        after_prefix = partial(keyed.of_prompt_after_prefix, settings.get("repetition_penalty"))
        return Job(runner.run, identity, keyed.of_prompt if source is None else after_prefix)

    with rows.open_table() as table:
        if template and opening is None and table.format != "json":
            raise WrongCallError("--template-args and --thinking are for a chat: add --chat")
        has_samples = n is not None or table.format == "json"
        batch = Batch(rows, table, generations.FAILURE, occasional=["sample"] * has_samples)
        batch.run(loader, prepare)


@dataclass(frozen=True)
class _RowRunner:
    model: kvfork.Model
    prefix: kvfork.Prefix | None
    opening: list[dict[str, str]] | None  # The messages before a prompt; None outside a chat.
    settings: dict[str, Any]
    prompt_settings: dict[str, Any]  # Those that a chat does not take.
    chat_settings: dict[str, Any]  # Those that only a chat takes.

    def run(self, fields: Mapping[str, Any]) -> list[tables.Record]:
        own = dict(fields)
        prompt, messages = own.pop("prompt", None), own.pop("messages", None)
        _check_one_text(prompt, messages)
        if "logit_bias" in own:
            own["logit_bias"] = with_number_keys(own["logit_bias"])
        if messages is None and self.opening is not None:
            messages = [*self.opening, {"role": "user", "content": prompt}]

        settings = {**self.settings, **own, "prefix": self.prefix, "progress": False}
        if messages is None:
            result = self.model.generate(prompt, **(self.prompt_settings | settings))
        else:
            messages = list(map(_with_usual_role, messages))
            result = self.model.chat(messages, **(self.chat_settings | settings))
        if isinstance(result, list):
            return [{"sample": i, **generations.as_record(each)} for i, each in enumerate(result)]
        return [generations.as_record(result)]


def _check_one_text(prompt: Any, messages: Any) -> None:
    if (prompt is None) == (messages is None):
        raise kvfork.InputError("a row needs a prompt or messages, one of the two")
    if messages is not None and not is_list_of(dict, messages):
        raise kvfork.InputError('messages must be a list, as [{"role": "user", "content": "Hi"}]')
    if prompt is not None:
        one_text("prompt", prompt)


def _with_usual_role(message: dict[str, Any]) -> dict[str, Any]:
    """A template prints a role as it is given, and the model has never seen "User "."""
    role = tables.folded(str(message.get("role")))
    return message | {"role": role} if role in _ROLES else message


def _opening(chat: bool, system: str | None) -> list[dict[str, str]] | None:
    if system is not None:
        return [{"role": "system", "content": system}]
    return [] if chat else None
