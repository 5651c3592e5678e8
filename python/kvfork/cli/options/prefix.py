"""What comes before every row."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import click

import kvfork
from kvfork.cli.failures import WrongCallError, naming
from kvfork.cli.file_roles import InputPath, ModelName
from kvfork.cli.options.batch import BatchOptions
from kvfork.cli.options.bundle import bundle
from kvfork.cli.text_files import STDIN, read_text_or_saved


@dataclass(frozen=True)
class PrefixOptions:
    prefix_file: str | None
    learned_prefix: str | None
    on_mismatch: Literal["error", "recompute"]

    def read(self, rows: BatchOptions) -> str | Path | None:
        """The first half of the work, whose faults then show before the wait for a model."""
        if self.prefix_file is None:
            return None
        if self.prefix_file == rows.file == STDIN:
            raise WrongCallError("standard input can hold the rows or the prefix, not both")
        source = read_text_or_saved(self.prefix_file, rows.reading.encoding)
        if isinstance(source, Path) and self.learned_prefix is not None:
            raise WrongCallError("a saved prefix cannot follow --learned-prefix: give its text")
        return source

    def load(
        self, model: kvfork.Model, source: str | Path | None, tokens: dict[str, Any]
    ) -> tuple[kvfork.Prefix | None, dict[str, Any]]:
        """The second half. `source` is what `read` returned.

        Also returns those of the `tokens` flags that are left for the rows: BOS precedes a text.
        """
        after_text = {name: value for name, value in tokens.items() if name != "bos"}
        if isinstance(source, Path):
            return model.load_prefix(source, on_mismatch=self.on_mismatch), after_text
        learned = None
        if self.learned_prefix is not None:
            learned = model.load_learned_prefix(self.learned_prefix)
        if source is None:
            return learned, tokens
        with naming(self.prefix_file):
            return model.prefix(source, prefix=learned, **tokens), after_text


def prefix_identity(prefix: kvfork.Prefix | None) -> list[int] | str | None:
    """Tells a prefix from any other, for --resume."""
    if prefix is None:
        return None
    if min(prefix.token_ids) >= 0:
        return prefix.token_ids
    # No token stands for a learned or imported position, so only the keys can tell.
    last_keys, _ = prefix.past_key_values()[-1]
    return hashlib.sha256(last_keys.tobytes()).hexdigest()


on_mismatch_option = click.option(
    "--on-mismatch",
    type=click.Choice(["error", "recompute"]),
    default="error",
    help="For a .kvf file that was saved with another model.",
)

prefix_options = bundle(
    "before",
    PrefixOptions,
    click.option(
        "--prefix-file",
        type=InputPath(),
        help="A text, or a saved prefix, to put before every row.",
    ),
    click.option(
        "--learned-prefix",
        type=ModelName(),
        metavar="ADAPTER",
        help="A PEFT prefix-tuning or prompt-tuning adapter, to put first.",
    ),
    on_mismatch_option,
)
