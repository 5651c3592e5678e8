"""Which model to load, and how."""

from dataclasses import asdict, dataclass
from typing import Any

import click

import kvfork
from kvfork.cli.failures import blaming_flags
from kvfork.cli.file_roles import ModelName
from kvfork.cli.options.bundle import Decorator, bundle, count_option

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@dataclass(frozen=True)
class ModelOptions:
    model: str
    revision: str | None
    adapter: str | None
    dtype: str
    device: str
    threads: int | None
    memory: str | None
    context_length: int | None

    def load(self, **store: Any) -> kvfork.Model:
        with blaming_flags([*asdict(self), *store]):
            return kvfork.load(**asdict(self), **store)


def model_options(default: str = DEFAULT_MODEL) -> Decorator:
    return bundle(
        "loader",
        ModelOptions,
        click.option(
            "-m",
            "--model",
            type=ModelName(),
            default=default,
            show_default=bool(default),
            metavar="MODEL",
            help="A Hugging Face id, a folder, a GGUF file, or ID:TAG for a repository's GGUF.",
        ),
        click.option("--revision", metavar="NAME", help="A branch, tag or commit of the model."),
        click.option(
            "--adapter",
            type=ModelName(),
            metavar="ADAPTER",
            help="A PEFT LoRA to merge: a folder or an id.",
        ),
        click.option(
            "--dtype",
            default="auto",
            metavar="TYPE",
            help="float32, bfloat16 or int8. By default, bfloat16 if saved so, else float32.",
        ),
        click.option(
            "--device",
            default="auto",
            metavar="DEVICE",
            help="cpu, cuda or cuda:1. By default, a GPU if one can run the model.",
        ),
        count_option("--threads", help="By default, one for each core."),
        click.option("--memory", metavar="SIZE", help="The budget for the cache, as in 4GB."),
        count_option("--context-length", help="The most tokens in a row. By default, the model's."),
    )
