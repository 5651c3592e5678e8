"""Starts the `kvfork` command. It lies outside the package, so that it runs before the import."""

import signal


def main() -> None:
    # Ctrl-C during an import would print a traceback, and there is nothing to clean up yet.
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from kvfork import cli

    signal.signal(signal.SIGINT, handler)
    cli.main()
