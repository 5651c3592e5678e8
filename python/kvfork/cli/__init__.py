"""The `kvfork` command. It has no public name but `main`."""

from kvfork.cli.app import main

__all__ = ["main"]
