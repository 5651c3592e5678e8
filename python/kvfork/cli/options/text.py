"""How a row's text becomes tokens, and what to do with one that is too long."""

import click

from kvfork.cli.fields import given
from kvfork.cli.options.bundle import bundle

truncate_option = click.option(
    "--truncate", type=click.Choice(["left"]), help="Cut the start off a row that does not fit."
)

token_options = bundle(
    "tokens",
    lambda bos, special_tokens: given(bos=bos, special_tokens=special_tokens or None),
    click.option(
        "--bos/--no-bos", default=None, help="Start with BOS. By default, as the tokenizer does."
    ),
    click.option(
        "--special-tokens", is_flag=True, help="Read text such as <|im_end|> as that token."
    ),
)

window_options = bundle(
    "windows",
    given,
    click.option("--window", type=int, metavar="N", help="Score long texts in windows this long."),
    click.option("--stride", type=int, metavar="N", help="How far apart the windows start."),
)
