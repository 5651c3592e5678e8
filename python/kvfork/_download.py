"""Talks to the Hugging Face Hub. Imported only when something has to be downloaded."""

import sys
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

from kvfork._progress import Progress
from kvfork.errors import Error, ModelError

_LISTING_TIMEOUT_SECONDS = 30


class Download:
    """Files of one commit. Within `with`, any failure becomes a ModelError with the way out."""

    def __init__(self, name: str, revision: str, progress: Progress) -> None:
        self._name = name
        self._revision = revision
        self._commit = revision
        quiet = (
            not (sys.stderr and sys.stderr.isatty()) if progress is None else progress is not True
        )
        self._hides_bars = quiet and not are_progress_bars_disabled()

    def list_files(self) -> set[str]:
        info = huggingface_hub.model_info(
            self._name, revision=self._revision, timeout=_LISTING_TIMEOUT_SECONDS
        )
        self._commit = info.sha or self._revision
        return {file.rfilename for file in info.siblings or []}

    def fetch(self, files: list[str]) -> Path:
        """Downloads the files that the cache lacks, and returns the commit's folder."""
        paths = [
            huggingface_hub.hf_hub_download(self._name, file, revision=self._commit)
            for file in files
        ]
        return Path(paths[0]).parent

    def __enter__(self) -> "Download":
        if self._hides_bars:
            disable_progress_bars()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._hides_bars:
            enable_progress_bars()
        # The Hub's client lets the errors of its HTTP library through, and has changed libraries.
        if isinstance(error, Exception) and not isinstance(error, Error):
            raise ModelError(self._explain(error)) from error

    def _explain(self, error: Exception) -> str:
        name, hub = self._name, constants.ENDPOINT
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, errors.GatedRepoError):
            return (
                f"{name} is gated. Accept its terms at {hub}/{name}, then sign in with "
                "`hf auth login` or set HF_TOKEN."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return f"{name} has no revision {self._revision!r}. Give a branch, a tag or a commit."
        if isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
            return (
                f"{name} is neither a folder in {Path.cwd()} nor a repository that {hub} lets you "
                "see. Check its spelling; if it is private, sign in with `hf auth login` or set "
                "HF_TOKEN."
            )
        if isinstance(error, errors.OfflineModeIsEnabled):
            return (
                f"{name} is not a folder and has not been downloaded in full, and HF_HUB_OFFLINE "
                "is set. Unset it, or give the path of a folder."
            )
        if isinstance(error, OSError) and error.filename:
            return (
                f"Cannot write {name} to {constants.HF_HUB_CACHE}: {error.strerror}. Make room "
                "there, or set HF_HOME to another folder."
            )
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        return (
            f"{name} is not a folder, and cannot be downloaded from {hub}: {reason.rstrip('.')}. "
            "Check the connection and try again, or give the path of a folder."
        )
