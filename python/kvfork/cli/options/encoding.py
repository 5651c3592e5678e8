"""The encoding of a command's text files."""

import io

import click


def _encoding(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is no encoding; try utf-8, cp1251 or gbk") from None
    return name


encoding_option = click.option(
    "--encoding",
    metavar="NAME",
    callback=_encoding,
    help="For text that is not UTF-8, UTF-16 or Windows-1252.",
)


def chosen_encoding() -> str | None:
    """For a flag that reads its file as it is parsed."""
    encoding: str | None = click.get_current_context().params["encoding"]
    return encoding
