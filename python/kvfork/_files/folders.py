"""Finds the documents in a folder."""

import os
import re
from collections import deque
from contextlib import suppress
from pathlib import Path

from kvfork._files.names import storable
from kvfork.errors import InputError

# What systems and editors leave beside documents: hidden files, locks, thumbnails and waste bins.
_LITTER = re.compile(
    r"\..*|~\$.*|~WR.*\.tmp|.*:Zone\.Identifier|(eh)?thumbs\.db|desktop\.ini|Icon\r"
    r"|__MACOSX|\$RECYCLE\.BIN|System Volume Information|lost\+found",
    re.IGNORECASE | re.DOTALL,
)
_CATALOGUE = re.compile(rb"SQLite format 3\0.{52}kvfk", re.DOTALL)  # By its application id.


def files_in(folder: Path) -> list[Path]:
    """Every file below a folder but kvfork's own, sorted.

    Links are followed, and each folder is entered once.
    A subfolder that cannot be opened is listed as if it were a file, and so is a broken link.
    Reading it then gives its error, and the others go on.
    """
    found, waiting = [], deque([folder])
    seen = set(Path(os.path.realpath(folder)).parents)
    while waiting:
        current = waiting.popleft()
        if (real := Path(os.path.realpath(current))) in seen:
            continue
        seen.add(real)
        try:
            paths = sorted(path for path in current.iterdir() if not _LITTER.fullmatch(path.name))
        except OSError as error:
            if current == folder:
                raise InputError(
                    f"{storable(folder)}: {error.strerror}; name a folder that you may read"
                ) from None
            found.append(current)
            continue
        for path in paths:
            if not os.path.isdir(path):  # noqa: PTH112 (Path's own raises without permission)
                found.append(path)
            elif path.is_symlink():
                waiting.append(path)  # Last, so that a folder keeps its own name.
            else:
                waiting.appendleft(path)
    return sorted(path for path in found if not _is_ours(path))


def _is_ours(path: Path) -> bool:
    """A saved prefix, a library or catalogue, or the journal of one."""
    database = path.with_name(path.name.removesuffix("-journal") or path.name)
    with suppress(OSError):
        if database.is_file():  # A pipe would block.
            with database.open("rb") as file:
                return path.suffix.lower() == ".kvf" or bool(_CATALOGUE.match(file.read(72)))
    return False
