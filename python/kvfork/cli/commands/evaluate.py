"""`kvfork eval`: lm-evaluation-harness, with kvfork as its backend."""

import click


@click.command("eval", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def evaluate(arguments: tuple[str, ...]) -> None:
    """Run lm-evaluation-harness, which takes all the arguments."""
    from kvfork.integrations.lm_eval import main

    main(arguments)
