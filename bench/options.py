"""The options that the benchmark's commands share."""

from pathlib import Path

import click

tools = click.option(
    "--tools",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of the programs kvfork_ceilings and kvfork_cores.",
)
models = click.option(
    "--models",
    default="build/bench-models",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the random models are kept: 3 GB, 6.4 GB for `memory`, and 6.2 GB for the peers.",
)
threads = click.option("--threads", type=click.IntRange(1, 4096), help="[default: all cores]")
page = click.option(
    "--page",
    "page_path",
    type=click.Path(exists=True, dir_okay=False, writable=True, path_type=Path),
    help="A Markdown page, such as docs/performance.md, whose marked places get the results.",
)
peers = click.option(
    "--peers",
    "folder",
    default="build/peers",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="The peers' environments, converted models (14 GB), logs and results.json.",
)
smoke = click.option("--smoke", is_flag=True, help="Only check that everything runs, on tiny work.")
