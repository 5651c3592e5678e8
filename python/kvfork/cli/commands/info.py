"""`kvfork info`: what a bug report needs to know."""

from dataclasses import asdict
from typing import Any

import click

import kvfork
from kvfork.cli import terminal
from kvfork.cli.file_roles import FileCommand
from kvfork.cli.options.model import ModelOptions, model_options

_LABELS = {
    "isa": "code path",
    "supported_isas": "code paths",
    "weight_bytes": "weights",
    "weights": "weight formats",
}
_LABELS |= {"snapshot_bytes": "snapshot size", "snapshot_interval": "snapshot every"}
_OPENINGS = {"gpus": "", "unusable_devices": "not used: "}
_SIZES = ("weight_bytes", "memory_budget", "snapshot_bytes")


@click.command(cls=FileCommand)
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object.")
@model_options(default="")
def info(*, as_json: bool, loader: ModelOptions) -> None:
    """Show the version, code path, threads and devices.

    With --model, it also loads that model and describes it.
    """
    system = {**asdict(kvfork.system_info()), "store": str(kvfork.Store().folder)}
    described = None
    if loader.model:
        with loader.load() as model:
            described = asdict(model.info())
    if as_json:
        terminal.show_json({**system, "model": described})
        return
    _show(system)
    if described:
        terminal.show()
        _show({name: value for name, value in described.items() if value != 0})


def _show(facts: dict[str, Any]) -> None:
    for name, value in facts.items():
        if isinstance(value, dict):
            for device, text in value.items():
                terminal.show(f"{device:16}{_OPENINGS[name]}{text}")
            continue
        if name in _SIZES:
            value = terminal.byte_size(value)
        elif isinstance(value, list):
            value = ", ".join(map(str, value))
        terminal.show(f"{_LABELS.get(name, name.replace('_', ' ')):16}{value}")
