"""Finds the folder of a model or adapter: where the caller says, in the Hub's cache, or online."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from kvfork._arguments import as_path, as_string
from kvfork._progress import Progress
from kvfork._text.files import read_json
from kvfork.errors import InputError, ModelError

_REPOSITORY_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_ADAPTER = ["adapter_config.json", "adapter_model.safetensors"]
_SETTINGS = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
]
_OLD_TOKENIZER = ["vocab.json", "merges.txt"]


def find_model(source: object, revision: str | None, progress: Progress) -> tuple[Path, str]:
    """The folder, and what to call the model."""
    if folder := _local_folder("model", source):
        if revision is not None:
            raise InputError(
                f"revision is for a Hugging Face id, but {folder} is a folder; drop it"
            )
        return folder, folder.resolve().name
    repository = _Repository(str(source), revision)
    return repository.snapshot(_has_model, _fetch_model, progress), repository.name


def find_adapter(source: object, progress: Progress) -> Path:
    return _local_folder("adapter", source) or _Repository(str(source), None).snapshot(
        lambda folder: _has(folder, _ADAPTER), _fetch_adapter, progress
    )


def _local_folder(what: str, source: object) -> Path | None:
    """None if `source` is to be taken for a Hugging Face id."""
    path = as_path(what, source)
    # os.path, unlike Path, answers no for a name that is too long or may not be looked at.
    if os.path.isdir(path):  # noqa: PTH112
        return path
    if os.path.exists(path):  # noqa: PTH110
        raise ModelError(f"{path} is a file. Give the {what}'s folder, or its Hugging Face id.")
    if not isinstance(source, str) or not _REPOSITORY_ID.fullmatch(source):
        raise ModelError(
            f"There is no folder {path}. Give the folder that save_pretrained wrote, or a Hugging "
            'Face id of the form "owner/name".'
        )
    return None


def _has(folder: Path, names: Collection[str]) -> bool:
    return all((folder / name).is_file() for name in names)


def _shards(folder: Path) -> list[str]:
    weight_map = read_json(folder / _INDEX).get("weight_map")
    return sorted(set(map(str, weight_map.values()))) if isinstance(weight_map, dict) else []


def _absence_mark(snapshot: Path, name: str) -> Path:
    """How the Hub's cache records that a commit has no such file."""
    return snapshot.parents[1] / ".no_exist" / snapshot.name / name


def _has_model(folder: Path) -> bool:
    """Another program may have fetched the weights without the tokenizer, or the reverse."""
    has_weights = _has(folder, [_WEIGHTS]) or _has(folder, [_INDEX, *_shards(folder)])
    return has_weights and all(
        (folder / name).is_file() or _absence_mark(folder, name).exists()
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )


_Fetch = Callable[[list[str]], Path]


def _fetch_model(name: str, listed: Collection[str], fetch: _Fetch) -> Path:
    if _ADAPTER[0] in listed and "config.json" not in listed:
        raise ModelError(f"{name} is an adapter. Load its base model, with adapter={name!r}.")
    if "config.json" not in listed or not (_WEIGHTS in listed or _INDEX in listed):
        raise ModelError(
            f"{name} has no config.json with {_WEIGHTS}, and PyTorch pickles, GGUF and ONNX are "
            "not read. Use the original model, or load this one in transformers and call "
            "save_pretrained."
        )
    wanted = _SETTINGS if "tokenizer.json" in listed else _SETTINGS + _OLD_TOKENIZER
    folder = fetch([file for file in wanted if file in listed])
    for file in set(_SETTINGS) - set(listed):
        with suppress(OSError):  # Without the mark, the next load asks again.
            _absence_mark(folder, file).parent.mkdir(parents=True, exist_ok=True)
            _absence_mark(folder, file).touch()
    # The weights come last, so a download that was cut short never looks whole.
    if _WEIGHTS in listed:
        return fetch([_WEIGHTS])
    return fetch([_INDEX, *(file for file in _shards(fetch([_INDEX])) if file in listed)])


def _fetch_adapter(name: str, listed: Collection[str], fetch: _Fetch) -> Path:
    if missing := [file for file in _ADAPTER if file not in listed]:
        raise ModelError(f"{name} has no {missing[0]}. Give an adapter that PEFT has saved.")
    return fetch(_ADAPTER)


class _Repository:
    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self._revision = "main" if revision is None else as_string("revision", revision)

    def snapshot(
        self,
        is_whole: Callable[[Path], bool],
        fetch_all: Callable[[str, Collection[str], _Fetch], Path],
        progress: Progress,
    ) -> Path:
        """A whole copy in the cache is used as it is: a warm start never waits on the network."""
        cached = self._cached()
        if is_whole(cached):
            return cached
        from kvfork._download import Download

        with Download(self.name, self._revision, progress) as download:
            listed = download.list_files()
            folder = fetch_all(self.name, listed, download.fetch)
        if folder.name != self._revision:
            with suppress(OSError):
                self._reference().parent.mkdir(parents=True, exist_ok=True)
                self._reference().write_text(folder.name)
        return folder

    def _root(self) -> Path:
        from huggingface_hub import constants  # Its HTTP client takes far longer to import.

        return Path(constants.HF_HUB_CACHE) / "--".join(["models", *self.name.split("/")])

    def _reference(self) -> Path:
        """The file that says which commit a branch or tag was last seen at."""
        return self._root() / "refs" / self._revision

    def _cached(self) -> Path:
        commit = self._revision
        with suppress(OSError, ValueError):
            commit = self._reference().read_text().strip()
        return self._root() / "snapshots" / commit
