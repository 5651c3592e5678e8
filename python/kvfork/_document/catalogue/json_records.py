"""The documents of kvfork 0.1.0: `documents/ID.json`, or `documents/OWNER/ID.json` with a key."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kvfork._document.catalogue.entries import Entry, Source, describe
from kvfork._document.catalogue.prefix_files import origin_of
from kvfork._input.arguments import as_count, as_string
from kvfork._input.rows import as_text

# A record, or the draft of one that a crash has left.
_PATH = re.compile(r"(?:[0-9a-f]{32}/)?(?:doc-[0-9a-f]{24}\.json|tmp\w{8}\.part)")
_START = b'{"model":'


@dataclass(frozen=True)
class Record:
    entry: Entry
    source: Source
    prefix_file: str | None


def find(store: Path) -> list[Path]:
    folder = store / "documents"
    paths = sorted([*folder.glob("*"), *folder.glob("*/*")])
    named = (path for path in paths if _PATH.fullmatch(path.relative_to(folder).as_posix()))
    return [path for path in named if not is_draft(path) or _starts_as_a_record(path)]


def is_draft(path: Path) -> bool:
    return path.suffix == ".part"


def read(store: Path, path: Path) -> Record | None:
    """None if it is damaged, or a draft."""
    if is_draft(path):
        return None
    try:
        saved = json.loads(path.read_bytes())
        instructions, name, stored_as = (
            None if saved[key] is None else as_string(key, saved[key])
            for key in ("instructions", "name", "stored_as")
        )
        source = Source(as_text("text", saved["text"]), instructions)
        created, tokens = (as_count(key, saved[key], most=2**62) for key in ("created", "tokens"))
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None
    origin = origin_of(store / stored_as) if stored_as and isinstance(source.text, list) else None
    owner = "".join(path.parent.relative_to(store / "documents").parts)
    entry = replace(describe(owner, name, source, created), id=path.stem, tokens=tokens)
    return Record(replace(entry, ids_check=origin.ids_check if origin else None), source, stored_as)


def remove(store: Path, path: Path) -> None:
    path.unlink(missing_ok=True)
    for folder in (path.parent, store / "documents"):
        with suppress(OSError):  # It is not empty.
            folder.rmdir()


def _starts_as_a_record(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return _START.startswith(file.read(len(_START)))
    return False
