"""The `kvfork` command. It uses only the package's public names, and has none but `main`."""

from kvfork.cli.app import main

__all__ = ["main"]
