"""How a row's text becomes tokens, and what to do with one that is too long."""

import re

import click

from kvfork._batch.fields import given
from kvfork.cli.file_roles import FileCommand
from kvfork.cli.options.bundle import Decorator, bundle

_SPELLED_BOS = "--bos-token"
_LOOKS_LIKE_TOKEN = re.compile(r"<.+>|\[.+\]")


class TextCommand(FileCommand):
    """--bos may have a value, yet in `--bos rows.txt` it has none, which click cannot tell."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled = []
        for argument, following in zip(args, [*args[1:], ""], strict=False):
            has_value = argument == "--bos" and _LOOKS_LIKE_TOKEN.fullmatch(following)
            if has_value or argument.startswith("--bos="):
                argument = argument.replace("--bos", _SPELLED_BOS, 1)
            spelled.append(argument)
        return super().parse_args(ctx, spelled)


def bos_flags(usually: str, default: bool | None = None) -> tuple[Decorator, Decorator]:
    meaning = f"Begin with a start token; --bos=TOKEN spells it. By default, {usually}."
    return (
        click.option("--bos/--no-bos", default=default, help=meaning),
        click.option(_SPELLED_BOS, hidden=True),
    )


def chosen_bos(bos: bool | None, bos_token: str | None) -> bool | str | None:
    return bos if bos_token is None else bos_token


def token_options(usually: str = "as the tokenizer does") -> Decorator:
    return bundle(
        "tokens",
        lambda special_tokens, **bos: given(
            bos=chosen_bos(**bos), special_tokens=special_tokens or None
        ),
        *bos_flags(usually),
        click.option(
            "--special-tokens", is_flag=True, help="Read text such as <|im_end|> as that token."
        ),
    )


truncate_option = click.option(
    "--truncate", type=click.Choice(["left"]), help="Cut the start off a row that does not fit."
)

window_options = bundle(
    "windows",
    given,
    click.option("--window", type=int, metavar="N", help="Score long texts in windows this long."),
    click.option("--stride", type=int, metavar="N", help="How far apart the windows start."),
)
