"""What a folder's sentence-transformers files say about making an embedding."""

from pathlib import Path

from kvfork._text.files import read_json, read_json_list

MODULES = "modules.json"
SETTINGS = "config_sentence_transformers.json"

# By their names in newer files, and their flags in older ones.
_POOLINGS = {"lasttoken": "last", "mean": "mean", "mean_tokens": "mean"}


def modules_of(folder: Path) -> list[tuple[str, str]]:
    """The class and the config file of each."""
    listed = read_json_list(folder / MODULES) if folder.is_dir() else []
    return [
        (str(module.get("type")).rpartition(".")[2], f"{module.get('path')}/config.json")
        for module in listed
    ]


class Embedder:
    def __init__(self, folder: Path) -> None:
        modules = modules_of(folder)
        config = read_json(folder / file) if (file := dict(modules).get("Pooling")) else {}
        flagged = [
            name.removeprefix("pooling_mode_")
            for name, is_on in config.items()
            if name.startswith("pooling_mode_") and is_on
        ]
        named = config.get("pooling_mode") or flagged
        mode = " and ".join(map(str, named)) if isinstance(named, list) else str(named)

        known = ("Transformer", "Pooling", "Normalize")
        self.lacking = [f"a {kind} module" for kind, _ in modules if kind not in known]
        """What its own embeddings need that kvfork does not implement."""
        if mode and mode not in _POOLINGS:
            self.lacking.append(f"{mode} pooling")
        self.pooling = None if self.lacking else _POOLINGS.get(mode)
        self.pools_instruction = bool(config.get("include_prompt", True))

        settings = read_json(folder / SETTINGS) if modules else {}
        prompts, default = settings.get("prompts"), str(settings.get("default_prompt_name"))
        self.instruction = str(prompts.get(default, "")) if isinstance(prompts, dict) else ""
        """What goes before a text that has no prefix."""
