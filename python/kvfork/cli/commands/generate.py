"""`kvfork generate`: continues each row of a file."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import click

import kvfork
from kvfork.cli import generations, tables
from kvfork.cli.batch import Batch, BatchOptions
from kvfork.cli.failures import WrongCallError
from kvfork.cli.options.batch import batch_options
from kvfork.cli.options.generation import check_settings, generation_options
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.prefix import PrefixOptions, prefix_identity, prefix_options

_SETTINGS = {"n", *kvfork.GenerationSettings.__optional_keys__} - {"errors", "progress"}
_PROMPT_SETTINGS = {"truncate", "bos", "special_tokens"}
_SCHEMA = tables.Schema(
    text_names=("prompt", "text"),
    fields=frozenset({"messages", "template_args", *_SETTINGS, *_PROMPT_SETTINGS}),
)


@click.command()
@batch_options(_SCHEMA)
@prefix_options
@click.option("--chat", is_flag=True, help="Give each prompt to the model as a user's message.")
@click.option("--system", metavar="TEXT", help="The same, after this system message.")
@click.option("--truncate", type=click.Choice(["left"]), help="Cut prompts that do not fit.")
@click.option("--bos/--no-bos", default=None, help="By default, as the tokenizer does.")
@click.option("--special-tokens", is_flag=True, help="Read text such as <|im_end|> as that token.")
@click.option("-n", "--n", type=int, metavar="N", help="Draw this many samples for each row.")
@generation_options
@model_options()
def generate(
    *,
    rows: BatchOptions,
    before: PrefixOptions,
    chat: bool,
    system: str | None,
    truncate: str | None,
    bos: bool | None,
    special_tokens: bool,
    n: int | None,
    settings: dict[str, Any],
    loader: ModelOptions,
) -> None:
    """Continue each prompt in a file.

    FILE has a prompt on each line, or is JSON Lines or a CSV table; - is standard input. A JSON
    row may have settings of its own, as in {"id": 7, "prompt": "Once", "max_new_tokens": 20}.
    """
    opening = _opening(chat, system)
    prompt_settings = _given(truncate=truncate, bos=bos, special_tokens=special_tokens or None)
    if opening is not None and (prompt_settings or before.prefix_file):
        raise WrongCallError(
            "the chat template lays out a chat, so --chat and --system cannot go with "
            "--prefix-file, --truncate, --bos or --special-tokens; put shared text in --system"
        )
    settings |= _given(n=n)
    source = before.read(rows)

    with rows.open_table(before.prefix_file) as table:
        has_samples = n is not None or table.format == "json"
        batch = Batch(rows, table, generations.FAILURE, occasional=["sample"] * has_samples)
        with loader.load() as model:
            check_settings(model, settings)
            if opening is not None and not model.has_chat_template:
                raise WrongCallError(f"{loader.model} has no chat template: run it without a chat")
            if source is not None:
                prompt_settings.pop("bos", None)  # BOS goes before the prefix.
            prefix = before.load(model, source, bos=bos, special_tokens=special_tokens)
            job = [prefix_identity(prefix), opening, settings | prompt_settings]
            runner = _RowRunner(model, prefix, opening, settings, prompt_settings)
            batch.run(model, runner.run, job)


@dataclass(frozen=True)
class _RowRunner:
    model: kvfork.Model
    prefix: kvfork.Prefix | None
    opening: list[dict[str, str]] | None  # The messages before a prompt; None outside a chat.
    settings: dict[str, Any]
    prompt_settings: dict[str, Any]  # Those that a chat does not take.

    def run(self, fields: Mapping[str, Any]) -> list[tables.Record]:
        own = dict(fields)
        prompt, messages = own.pop("prompt", None), own.pop("messages", None)
        _check_one_text(prompt, messages)
        if isinstance(own.get("logit_bias"), dict):
            own["logit_bias"] = {_as_id(key): bias for key, bias in own["logit_bias"].items()}
        if messages is None and self.opening is not None:
            messages = [*self.opening, {"role": "user", "content": prompt}]

        settings = {**self.settings, **own, "prefix": self.prefix, "progress": False}
        if messages is None:
            result = self.model.generate(prompt, **(self.prompt_settings | settings))
        else:
            result = self.model.chat(messages, **settings)
        if isinstance(result, list):
            return [{"sample": i, **generations.as_record(each)} for i, each in enumerate(result)]
        return [generations.as_record(result)]


def _check_one_text(prompt: Any, messages: Any) -> None:
    """The library would take a list of texts for many rows, and an empty list for none."""
    if (prompt is None) == (messages is None):
        raise kvfork.InputError("a row needs a prompt or messages, one of the two")
    if messages is not None and not _is_list_of(dict, messages):
        raise kvfork.InputError('messages must be a list, as [{"role": "user", "content": "Hi"}]')
    if prompt is not None and not (isinstance(prompt, str) or _is_list_of(int, prompt)):
        raise kvfork.InputError("the prompt must be one string, or a list of token ids")


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, kind) for each in value)


def _as_id(key: str) -> int | str:
    """JSON's keys are strings. One that is no number is left for the library to refuse."""
    with suppress(ValueError):
        return int(key)
    return key


def _opening(chat: bool, system: str | None) -> list[dict[str, str]] | None:
    if system is not None:
        return [{"role": "system", "content": system}]
    return [] if chat else None


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
