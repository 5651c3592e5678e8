from abc import ABC, abstractmethod
from typing import Any

from bench.peers.job import Job, Tokens, Trial

Setting = dict[str, Any]


class BaseDriver(ABC):
    """A loaded model. Only the methods that do a task are timed."""

    version: str
    # Whether assigning to `setting` takes effect, which saves reading the document again.
    switches_in_place = False

    def __init__(self, job: Job, trial: Trial, setting: Setting) -> None:
        self.setting = setting

    @staticmethod
    def settings(job: Job) -> list[Setting]:
        """Those that are worth a probe."""
        return [{}]

    @abstractmethod
    def read(self, document: Tokens) -> None:
        """Computes and keeps the document, which all later rows follow."""

    @abstractmethod
    def generate(self, prompts: list[Tokens], new_tokens: list[int]) -> list[Tokens]: ...

    def branch(self, text: Tokens, candidates: list[Tokens]) -> list[Tokens]:
        raise NotImplementedError

    def compare(self, pairs: list[tuple[Tokens, Tokens]]) -> list[int]:
        raise NotImplementedError

    def search(self, prompts: list[Tokens], beams: int, new_tokens: int) -> list[Tokens]:
        raise NotImplementedError

    def forget(self) -> None:
        """Drops the document and all that is cached, so that a trial can be repeated."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Frees what collecting the driver would not."""
