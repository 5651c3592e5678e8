"""One module for each command. `kvfork.cli.app` lists them."""
