"""One commit of a repository, as Hugging Face's cache holds it.

The Hub's client can read the cache too, but takes longer to import than a small model to load.
"""

import os
from contextlib import suppress
from pathlib import Path


class Snapshot:
    def __init__(self, name: str, revision: str) -> None:
        from huggingface_hub import constants

        root = Path(constants.HF_HUB_CACHE) / "--".join(["models", *name.split("/")])
        with suppress(OSError, ValueError):  # The commit that a branch or tag was last seen at.
            revision = (root / "refs" / revision).read_text().strip()
        self.name = name
        self.folder = root / "snapshots" / revision
        self.named_templates: list[str] = []
        """Those that may be yet to come."""
        self.unknown: set[str] = set()
        """Files that were asked for and are not here, though the commit may have them."""

    def gguf_files(self) -> list[str]:
        """Those that are known to be there."""
        return [str(file.relative_to(self.folder)) for file in self.folder.glob("**/*.gguf")]

    def holds(self, file: str) -> bool:
        return os.path.isfile(self.folder / file)  # noqa: PTH113 (Path's own may raise)

    def get(self, file: str) -> bool:
        """Whether the file is in `folder` now."""
        if not (found := self.holds(file)) and not self._absence_mark(file).exists():
            self.unknown.add(file)
        return found

    def _absence_mark(self, file: str) -> Path:
        """How the cache records that a commit has no such file."""
        return self.folder.parents[1] / ".no_exist" / self.folder.name / file
