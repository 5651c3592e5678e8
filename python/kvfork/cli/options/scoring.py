"""What `score` and `surprisal` share: what a record is of, and which layer predicts."""

import click

from kvfork.cli.options.bundle import Decorator

layer_option = click.option(
    "--layer", type=int, metavar="N", help="Predict from this layer's state: the logit lens."
)


def per_option(usual: str) -> Decorator:
    return click.option(
        "--per",
        type=click.Choice([usual, "token"]),
        default=usual,
        show_default=True,
        help="What each record is of.",
    )
