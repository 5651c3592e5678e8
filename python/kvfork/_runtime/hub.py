"""Finds a model or adapter: where the caller says, in the Hub's cache, or online."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kvfork import _native
from kvfork._input.arguments import as_path, as_string, refuse
from kvfork._report.progress import Progress
from kvfork._report.warnings import warn_caller
from kvfork._runtime import embedder, gguf_tags
from kvfork._runtime.snapshot import Snapshot
from kvfork._text.files import PROCESSOR_TEMPLATE, read_json
from kvfork.errors import InputError, ModelError

_REPOSITORY_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
# No part starts with a dot, as in Git's revisions, so it cannot lead out of the cache.
_INNER_PATH = re.compile(r"[^./\0][^/\0]*(/[^./\0][^/\0]*)*")
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_ADAPTER_CONFIG = "adapter_config.json"
_SETTINGS = "tokenizer_config.json"
_TEMPLATE = "chat_template.jinja"
# No commit has this file. It is marked as absent once all the named templates have come.
_MORE_TEMPLATES = "additional_chat_templates/more"
_WAIT_SECONDS = 30
_GLANCE_SECONDS = 3  # For a copy that can do without the Hub.


class _Missing(ModelError):
    """A snapshot lacks a file that it cannot do without."""


def find_model(source: object, revision: str | None, progress: Progress) -> tuple[Path, str]:
    """The folder or the GGUF file, and what to call the model."""
    path = as_path("model", source)
    # os.path, unlike Path, answers no for a name that is too long or may not be looked at.
    if os.path.exists(path):  # noqa: PTH110
        if revision is not None:
            kind = "folder" if path.is_dir() else "file"
            raise InputError(f"revision is for a Hugging Face id, but {path} is a {kind}; drop it")
        return path, (path.resolve() if path.is_dir() else path).name
    name, has_tag, tag = str(source).partition(":")
    if not has_tag and name.lower().endswith(".gguf"):
        raise ModelError(f"There is no file {path}. Give a GGUF file, or an id with its tag.")
    _require_id(name if isinstance(source, str) else None, path)
    revision = "main" if revision is None else as_string("revision", revision)
    if not _INNER_PATH.fullmatch(revision):
        refuse("revision", revision, "a branch, a tag or a commit")
    if has_tag or name.lower().endswith("gguf"):
        return _find_gguf(name, tag or gguf_tags.DEFAULT_TAG, revision, progress), str(source)
    return _find(name, revision, _gather_model, progress), name


def find_adapter(source: object, progress: Progress) -> Path:
    path = as_path("adapter", source)
    if os.path.isdir(path):  # noqa: PTH112
        return path
    if os.path.exists(path):  # noqa: PTH110
        raise ModelError(f"{path} is a file. Give the adapter's folder, or its Hugging Face id.")
    _require_id(source, path)
    return _find(str(source), "main", _gather_adapter, progress)


def _require_id(name: object, path: Path) -> None:
    if not isinstance(name, str) or not _REPOSITORY_ID.fullmatch(name):
        raise ModelError(
            f"There is no folder {path}. Give the folder that save_pretrained wrote, or a Hugging "
            'Face id of the form "owner/name".'
        )


def _find_gguf(name: str, tag: str, revision: str, progress: Progress) -> Path:
    def gather(files: Snapshot) -> None:
        for part in gguf_tags.parts_of(_choose_gguf(files, tag)):
            _require(files, part, "Choose another tag")

    folder = _find(name, revision, gather, progress)
    return folder / _choose_gguf(Snapshot(name, folder.name), tag)


def _choose_gguf(files: Snapshot, tag: str) -> str:
    if tag.endswith(".gguf") and _INNER_PATH.fullmatch(tag):
        return tag
    models = gguf_tags.models_by_tag([*filter(_INNER_PATH.fullmatch, files.gguf_files())])
    found = models.get(gguf_tags.usual_spelling(tag), [])
    if len(found) == 1:
        return found[0]
    if found:
        raise _Missing(
            f"{files.name} has several files with the tag {tag}. Give one of them in its place: "
            f"{', '.join(found)}."
        )
    way_out = (
        f"Its tags are {', '.join(models)}" if models else "It has no GGUF model: drop the tag"
    )
    raise _Missing(f"{files.name} has no GGUF file with the tag {tag}. {way_out}.")


def _find(name: str, revision: str, gather: Callable[[Snapshot], None], progress: Progress) -> Path:
    """A whole copy in the cache is used as it is: a warm start never waits on the network."""
    cached, is_usable = Snapshot(name, revision), False
    with suppress(_Missing):
        gather(cached)
        is_usable = True
    if is_usable and not cached.unknown:
        return cached.folder
    from kvfork._runtime.download import download

    if not is_usable:
        with download(name, revision, progress, _WAIT_SECONDS) as fetched:
            gather(fetched)
        return fetched.folder
    try:  # Another program chose these files, and may have left out some that matter.
        with download(name, cached.folder.name, progress, _GLANCE_SECONDS) as fetched:
            gather(fetched)
    except ModelError as error:
        cached.unknown.clear()
        gather(cached)  # What did come may have made it unusable.
        has_template = "chat_template" in read_json(cached.folder / _SETTINGS)
        if _TEMPLATE in cached.unknown and not has_template:
            warn_caller(f"Loading without {_TEMPLATE}, which the repository may have. {error}")
    return cached.folder


def _gather_model(files: Snapshot) -> None:
    name = files.name
    unreadable = _Missing(
        f"{name} has no config.json with {_WEIGHTS}, and PyTorch pickles and ONNX are not read. "
        "Use the original model, or load this one in transformers and call save_pretrained. For "
        f"GGUF, add a tag, as in {name}:{gguf_tags.DEFAULT_TAG}."
    )
    if not files.get("config.json"):
        if files.get(_ADAPTER_CONFIG):
            raise _Missing(f"{name} is an adapter. Load its base model, with adapter={name!r}.")
        raise unreadable
    _native.check_config(files.folder)
    files.get("generation_config.json")
    _gather_tokenizer(files)
    _gather_embedder(files)
    if "text_config" in read_json(files.folder / "config.json"):
        files.get(PROCESSOR_TEMPLATE)
    if _SETTINGS in files.unknown or {"tokenizer.json", "vocab.json"} <= files.unknown:
        raise _Missing(f"{name} has been downloaded without its tokenizer. Load it again.")
    if files.get(_ADAPTER_CONFIG):
        _refuse_adapter_of_another(name, files.folder)
        _gather_adapter(files)
    if files.holds(_WEIGHTS) or (not files.holds(_INDEX) and files.get(_WEIGHTS)):
        return
    if not files.get(_INDEX):
        raise unreadable
    shards = read_json(files.folder / _INDEX).get("weight_map")
    for shard in sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else ():
        if _INNER_PATH.fullmatch(shard):  # The engine refuses any other.
            _require(files, shard, "Use another revision")


def _gather_embedder(files: Snapshot) -> None:
    if files.get(embedder.MODULES):
        files.get(embedder.SETTINGS)
        modules = []
        with suppress(ModelError):  # Only `embed` has reason to fail for this file.
            modules = embedder.modules_of(files.folder)
        for kind, config in modules:
            if kind == "Pooling" and _INNER_PATH.fullmatch(config):
                files.get(config)
    files.unknown.discard(embedder.MODULES)  # Few have it, so it is not worth a wait.


def _gather_adapter(files: Snapshot) -> None:
    for file in (_ADAPTER_CONFIG, "adapter_model.safetensors"):
        _require(files, file, "Give an adapter that PEFT has saved")
    _gather_tokenizer(files)


def _gather_tokenizer(files: Snapshot) -> None:
    older = [] if files.get("tokenizer.json") else ["vocab.json", "merges.txt"]
    settings = [_SETTINGS, "special_tokens_map.json", "added_tokens.json"]
    for file in [*older, *settings, _TEMPLATE, *files.named_templates, _MORE_TEMPLATES]:
        files.get(file)


def _require(files: Snapshot, file: str, way_out: str) -> None:
    if not files.get(file):
        raise _Missing(f"{files.name} has no {file}. {way_out}.")


def _refuse_adapter_of_another(name: str, folder: Path) -> None:
    """Given an id, transformers puts its adapter on the base that the adapter names.

    The weights beside it are often merged already, and would get the adapter twice.
    """
    base = read_json(folder / _ADAPTER_CONFIG).get("base_model_name_or_path")
    if isinstance(base, str) and base not in {"", name}:
        # Often it is a path on the trainer's machine.
        other = base if _REPOSITORY_ID.fullmatch(base) else "its base model"
        raise ModelError(
            f"{name} has weights, and an {_ADAPTER_CONFIG} for {base} that they may already "
            f"include. Load {other} with adapter={name!r}, as transformers would, or download "
            f"{name} to a folder without that file."
        )
