"""Talks to the Hugging Face Hub. Imported only when something has to be downloaded."""

import errno
import sys
import time
from json import JSONDecodeError
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

from kvfork._report.progress import Progress
from kvfork.errors import Error, ModelError

_LISTING_TIMEOUT_SECONDS = 30
_GLANCE_TIMEOUT_SECONDS = 3
# The client retries a file after these statuses, but not a listing.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PAUSES_SECONDS = (0.5, 2)
# A write that fails names no file.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SIGN_IN = "sign in with `hf auth login` or set HF_TOKEN"


class Download:
    """Files of one commit. Within `with`, any failure becomes a ModelError with the way out."""

    def __init__(self, name: str, revision: str, progress: Progress) -> None:
        self._name = name
        self._revision = revision
        self._commit = revision
        quiet = (
            not (sys.stderr and sys.stderr.isatty()) if progress is None else progress is not True
        )
        # The client's own variable has the last word, and it warns of a call against that.
        is_ours = constants.HF_HUB_DISABLE_PROGRESS_BARS is None
        self._hides_bars = quiet and is_ours and not are_progress_bars_disabled()

    def list_files(self) -> set[str]:
        for pause in _PAUSES_SECONDS:
            try:
                return self._list(_LISTING_TIMEOUT_SECONDS)
            except errors.HfHubHTTPError as error:
                if _status(error) not in _PASSING_STATUSES:
                    raise
            time.sleep(pause)
        return self._list(_LISTING_TIMEOUT_SECONDS)

    def glance(self) -> set[str] | None:
        """The files if the Hub lists them at once, and None if not."""
        try:
            return self._list(_GLANCE_TIMEOUT_SECONDS)
        except Exception:
            return None

    def _list(self, timeout: float) -> set[str]:
        try:
            info = huggingface_hub.model_info(self._name, revision=self._revision, timeout=timeout)
        except (JSONDecodeError, KeyError, TypeError) as error:
            raise ConnectionError("its reply is not a list of files") from error
        if not info.siblings:
            raise ConnectionError("it lists no files")
        self._commit = info.sha or self._revision
        return {file.rfilename for file in info.siblings}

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
            # It reports most refusals of a file as that file's absence from the cache.
            is_wrapper = isinstance(error, errors.LocalEntryNotFoundError)
            raise ModelError(self._explain((is_wrapper and error.__cause__) or error)) from error

    def _explain(self, error: BaseException) -> str:
        name, hub, status = self._name, constants.ENDPOINT, _status(error)
        said = str(getattr(error, "server_message", None) or "").strip().rstrip(".")
        if isinstance(error, errors.GatedRepoError):
            return f"{name} is gated. Accept its terms at {hub}/{name}, then {_SIGN_IN}."
        if isinstance(error, errors.RevisionNotFoundError):
            return f"{name} has no revision {self._revision!r}. Give a branch, a tag or a commit."
        if status == 401 and "Invalid credentials" in said:
            return f"{hub} does not accept your token for {name}. Make a new one, then {_SIGN_IN}."
        if status == 403 and said:
            return f"{hub} refuses {name}: {said}. With another account or token, {_SIGN_IN}."
        if isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
            return (
                f"{name} is neither a folder in {Path.cwd()} nor a repository that {hub} lets you "
                f"see. Check its spelling; if it is private, {_SIGN_IN}."
            )
        if status == 429:
            return f"{hub} has had too many requests to send {name}. Wait, or {_SIGN_IN}."
        if status >= 500:
            return f"{hub} fails to send {name}, with status {status}. Try again later."
        if isinstance(error, errors.OfflineModeIsEnabled):
            return (
                f"{name} is not a folder and has not been downloaded in full, and HF_HUB_OFFLINE "
                "is set. Unset it, or give the path of a folder."
            )
        if isinstance(error, OSError) and (error.filename or error.errno in _NO_ROOM):
            return (
                f"Cannot write {name} to {constants.HF_HUB_CACHE}: {error.strerror}. Make room "
                "there, or set HF_HOME to another folder."
            )
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        return (
            f"{name} is not a folder, and cannot be downloaded from {hub}: {reason.rstrip('.')}. "
            "Check the connection and try again, or give the path of a folder."
        )


def _status(error: BaseException) -> int:
    """0 if there was no reply."""
    return getattr(getattr(error, "response", None), "status_code", None) or 0
