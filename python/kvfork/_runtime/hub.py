"""Finds the folder of a model or adapter: where the caller says, in the Hub's cache, or online."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from kvfork import _native
from kvfork._input.arguments import as_path, as_string, refuse
from kvfork._report.progress import Progress
from kvfork._report.warnings import warn_caller
from kvfork._text.files import read_json
from kvfork.errors import InputError, ModelError

_REPOSITORY_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
# Git's own rule, as far as it keeps a revision from naming a path outside the cache.
_REVISION = re.compile(r"[^./\0][^/\0]*(/[^./\0][^/\0]*)*")
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_ADAPTER = ["adapter_config.json", "adapter_model.safetensors"]
_TOKENIZER = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
]
_OLD_TOKENIZER = ["vocab.json", "merges.txt"]
_NAMED_TEMPLATE = re.compile(r"additional_chat_templates/[^/]+\.jinja")
# No commit has this file. It is marked as absent once all the named templates have come.
_MORE_TEMPLATES = "additional_chat_templates/more"
_MODEL_SETTINGS = ["config.json", "generation_config.json", _ADAPTER[0], *_TOKENIZER]
_ADAPTER_SETTINGS = [_ADAPTER[0], *_TOKENIZER]


class _Copy(Enum):
    """What the cache holds of a commit."""

    PARTIAL = auto()
    USABLE = auto()
    """It loads, but the commit may have more that matters, such as a chat template."""
    WHOLE = auto()


def find_model(source: object, revision: str | None, progress: Progress) -> tuple[Path, str]:
    """The folder, and what to call the model."""
    if folder := _local_folder("model", source):
        if revision is not None:
            raise InputError(
                f"revision is for a Hugging Face id, but {folder} is a folder; drop it"
            )
        return folder, folder.resolve().name
    repository = _Repository(str(source), revision)
    folder = repository.snapshot(_copy_of_model, _fetch_model, progress)
    _refuse_adapter_of_another(repository.name, folder)
    return folder, repository.name


def find_adapter(source: object, progress: Progress) -> Path:
    return _local_folder("adapter", source) or _Repository(str(source), None).snapshot(
        _copy_of_adapter, _fetch_adapter, progress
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
    return all(os.path.isfile(folder / name) for name in names)  # noqa: PTH113


def _shards(folder: Path) -> list[str]:
    weight_map = read_json(folder / _INDEX).get("weight_map")
    return sorted(set(map(str, weight_map.values()))) if isinstance(weight_map, dict) else []


def _absence_mark(snapshot: Path, name: str) -> Path:
    """How the Hub's cache records that a commit has no such file."""
    return snapshot.parents[1] / ".no_exist" / snapshot.name / name


def _unknown(folder: Path, settings: list[str]) -> set[str]:
    """The files that the cache lacks, and that the commit may have."""
    return {
        name
        for name in [*settings, _MORE_TEMPLATES]
        if not (_has(folder, [name]) or _absence_mark(folder, name).exists())
    }


def _copy_of_model(folder: Path) -> _Copy:
    """Another program may have fetched any choice of the files."""
    if not _has(folder, ["config.json"]) or not (
        _has(folder, [_WEIGHTS]) or _has(folder, [_INDEX, *_shards(folder)])
    ):
        return _Copy.PARTIAL
    if _has(folder, _ADAPTER[:1]) and not _has(folder, _ADAPTER):
        return _Copy.PARTIAL
    unknown = _unknown(folder, _MODEL_SETTINGS)
    if "tokenizer_config.json" in unknown or (
        "tokenizer.json" in unknown and not _has(folder, _OLD_TOKENIZER)
    ):
        return _Copy.PARTIAL
    return _Copy.USABLE if unknown else _Copy.WHOLE


def _copy_of_adapter(folder: Path) -> _Copy:
    if not _has(folder, _ADAPTER):
        return _Copy.PARTIAL
    return _Copy.USABLE if _unknown(folder, _ADAPTER_SETTINGS) else _Copy.WHOLE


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
    _native.check_config(fetch(["config.json"]))
    folder = _fetch_settings(_MODEL_SETTINGS, listed, fetch)
    if _ADAPTER[0] in listed:
        _refuse_adapter_of_another(name, folder)
        _fetch_adapter(name, listed, fetch)
    # The weights come last, so a download that was cut short never looks whole.
    if _WEIGHTS in listed:
        return fetch([_WEIGHTS])
    return fetch([_INDEX, *(file for file in _shards(fetch([_INDEX])) if file in listed)])


def _fetch_adapter(name: str, listed: Collection[str], fetch: _Fetch) -> Path:
    if missing := [file for file in _ADAPTER if file not in listed]:
        raise ModelError(f"{name} has no {missing[0]}. Give an adapter that PEFT has saved.")
    _fetch_settings(_ADAPTER_SETTINGS, listed, fetch)
    return fetch(_ADAPTER)


def _fetch_settings(settings: list[str], listed: Collection[str], fetch: _Fetch) -> Path:
    """Fetches those that the commit has, and records that it lacks the others."""
    wanted = settings if "tokenizer.json" in listed else settings + _OLD_TOKENIZER
    templates = sorted(filter(_NAMED_TEMPLATE.fullmatch, listed))
    folder = fetch([file for file in wanted if file in listed] + templates)
    for file in [*(set(settings) - set(listed)), _MORE_TEMPLATES]:
        with suppress(OSError):  # Without the mark, the next load asks again.
            _absence_mark(folder, file).parent.mkdir(parents=True, exist_ok=True)
            _absence_mark(folder, file).touch()
    return folder


def _refuse_adapter_of_another(name: str, folder: Path) -> None:
    """Given an id, transformers puts its adapter on the base that the adapter names.

    The weights beside it are often merged already, and would get the adapter twice.
    """
    if not _has(folder, _ADAPTER[:1]):
        return
    base = read_json(folder / _ADAPTER[0]).get("base_model_name_or_path")
    if isinstance(base, str) and base not in {"", name}:
        # Often it is a path on the trainer's machine.
        other = base if _REPOSITORY_ID.fullmatch(base) else "its base model"
        raise ModelError(
            f"{name} has weights, and an {_ADAPTER[0]} for {base} that they may already include. "
            f"Load {other} with adapter={name!r}, as transformers would, or download {name} to a "
            "folder without that file."
        )


class _Repository:
    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self._revision = "main" if revision is None else as_string("revision", revision)
        if not _REVISION.fullmatch(self._revision):
            refuse("revision", revision, "a branch, a tag or a commit")

    def snapshot(
        self,
        judge: Callable[[Path], _Copy],
        fetch_all: Callable[[str, Collection[str], _Fetch], Path],
        progress: Progress,
    ) -> Path:
        """A whole copy in the cache is used as it is: a warm start never waits on the network."""
        cached = self._cached()
        if (copy := judge(cached)) is _Copy.WHOLE:
            return cached
        from kvfork._runtime.download import Download

        if copy is _Copy.USABLE:  # It stays at its commit, and does without the Hub if it must.
            try:
                with Download(self.name, cached.name, progress) as download:
                    if listed := download.glance():
                        fetch_all(self.name, listed, download.fetch)
            except ModelError as error:
                if judge(cached) is _Copy.PARTIAL:  # It turned out to need an adapter.
                    raise
                warn_caller(f"Loading without some of the model's files. {error}")
            return cached
        with Download(self.name, self._revision, progress) as download:
            folder = fetch_all(self.name, download.list_files(), download.fetch)
        if folder.name != self._revision:
            with suppress(OSError):
                self._remember(folder.name)
        return folder

    def _remember(self, commit: str) -> None:
        """In one step, as the workers of a cluster read and write this at the same time."""
        reference = self._reference()
        reference.parent.mkdir(parents=True, exist_ok=True)
        draft = reference.with_name(f"{os.urandom(8).hex()}.tmp")
        try:
            draft.write_text(commit)
            draft.replace(reference)
        finally:
            draft.unlink(missing_ok=True)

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
