"""Talks to the Hugging Face Hub. Imported only when something has to be downloaded."""

import errno
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import huggingface_hub as client
from huggingface_hub import constants, errors
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

from kvfork._report.progress import Progress
from kvfork._runtime.snapshot import Snapshot
from kvfork.errors import Error, ModelError

_NAMED_TEMPLATE = re.compile(r"additional_chat_templates/[^/]+\.jinja")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # A write that fails names no file.
_SIGN_IN = "sign in with `hf auth login` or set HF_TOKEN"


class _Download(Snapshot):
    """A snapshot that fetches what it lacks. A mirror that lists no files is asked for each."""

    def __init__(self, name: str, revision: str, timeout: float) -> None:
        super().__init__(name, revision)
        self._revision, self._timeout, self._has_begun = revision, timeout, False
        self._listed: set[str] = set()
        self._may_list_later = False
        try:
            info = client.model_info(name, revision=revision, timeout=timeout)
            self._listed = {file.rfilename for file in info.siblings or ()}
        except (errors.HfHubHTTPError, ValueError, KeyError, TypeError) as error:
            self._may_list_later = _status(error) in (429, 500, 502, 503, 504)
        names = self._listed or ["additional_chat_templates/tool_use.jinja"]
        self.named_templates = sorted(filter(_NAMED_TEMPLATE.fullmatch, names))

    def gguf_files(self) -> list[str]:
        if not self._listed:
            raise ModelError(
                f"{constants.ENDPOINT} does not list the files of {self.name}, so its tags are "
                f"unknown. Check its spelling, or give a file's name: {self.name}:FILE.gguf."
            )
        return [file for file in self._listed if file.endswith(".gguf")]

    def get(self, file: str) -> bool:
        if not self._listed and not self._has_begun:
            # A 404 tells of a file only once the mirror is known to have the commit.
            url = client.hf_hub_url(self.name, file, revision=self._revision)
            client.get_hf_file_metadata(url, timeout=self._timeout)
        if path := self._fetch(file):
            self.folder = Path(path).parents[file.count("/")]
            self._revision, self._has_begun = self.folder.name, True  # The branch may move on.
        elif self._has_begun and not (self._may_list_later and "/" in file):
            with suppress(OSError):  # Without the mark, the next load asks again.
                self._absence_mark(file).parent.mkdir(parents=True, exist_ok=True)
                self._absence_mark(file).touch()
        return path is not None

    def _fetch(self, file: str) -> str | None:
        if self._listed and file not in self._listed:
            return None
        try:
            return client.hf_hub_download(self.name, file, revision=self._revision)
        except errors.EntryNotFoundError as error:
            if self._listed or _status(_root(error)) != 404:
                raise
            return None


@contextmanager
def download(name: str, revision: str, progress: Progress, timeout: float) -> Iterator[Snapshot]:
    """Within `with`, any failure becomes a ModelError. `timeout` is for the Hub's first answer."""
    with ExitStack() as stack:
        # The client draws bars only on a terminal, and its own variable has the last word.
        is_ours = constants.HF_HUB_DISABLE_PROGRESS_BARS is None
        if progress not in (None, True) and is_ours and not are_progress_bars_disabled():
            disable_progress_bars()
            stack.callback(enable_progress_bars)
        try:
            yield _Download(name, revision, timeout)
        except Error:
            raise
        except Exception as error:  # The client lets the errors of its HTTP library through.
            raise ModelError(_explain(name, revision, _root(error))) from error


def _explain(name: str, revision: str, error: BaseException) -> str:
    hub, said = constants.ENDPOINT, getattr(error, "server_message", None)
    reason = str(said or error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated. Accept its terms at {hub}/{name}, then {_SIGN_IN}."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{name} has no revision {revision!r}. Give a branch, a tag or a commit."
    if isinstance(error, OSError) and (error.filename or error.errno in _NO_ROOM):
        return (
            f"Cannot write {name} to {constants.HF_HUB_CACHE}: {error.strerror}. Make room there, "
            "or set HF_HOME to another folder."
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        fault, advice = "has not been downloaded in full", "Unset HF_HUB_OFFLINE"
    else:
        fault = f"cannot be downloaded from {hub}: {reason}"
        advice = "Check the connection, or try again later"
    if isinstance(error, errors.HFValidationError) or _status(error) in (401, 403, 404):
        advice = f"Check its spelling; if it is private, {_SIGN_IN}"
    return f"{name} is not a folder in {Path.cwd()}, and {fault}. {advice}."


def _root(error: BaseException) -> BaseException:
    """The client reports most refusals of a file as that file's absence from the cache."""
    return (isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__) or error


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
