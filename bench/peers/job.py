"""What the benchmark and an engine's process say to each other."""

from dataclasses import dataclass
from typing import Any

Tokens = list[int]


@dataclass(frozen=True)
class Read:
    document: Tokens


@dataclass(frozen=True)
class Generate:
    """Greedy rows, which follow the document if the job has read one."""

    prompts: list[Tokens]
    new_tokens: list[int]


@dataclass(frozen=True)
class Branch:
    """The likeliest token after each of `candidates[i]`, which follow `text[: i + 1]`."""

    text: Tokens
    candidates: list[Tokens]


@dataclass(frozen=True)
class Compare:
    """Which of each pair of sentences is the likelier."""

    pairs: list[tuple[Tokens, Tokens]]


@dataclass(frozen=True)
class Search:
    """Each prompt's best beam."""

    prompts: list[Tokens]
    beams: int
    new_tokens: int


Task = Read | Generate | Branch | Compare | Search


@dataclass(frozen=True)
class Trial:
    """Tasks by their part's name, for one model. A `Read` comes first."""

    model: str
    tasks: dict[str, Task]

    @property
    def document(self) -> Tokens:
        return next((task.document for task in self.of_kind(Read)), [])

    def of_kind(self, kind: type) -> list:
        return [task for task in self.tasks.values() if isinstance(task, kind)]


@dataclass(frozen=True)
class Job:
    driver: str
    dtype: str
    threads: int
    probe: Trial  # The same parts at a fraction of the cost, to choose among settings.
    measured: Trial
    device: str = "cpu"
    repeats: int = 1  # Of each trial, on one loaded model. The fastest time of each part counts.
    # By part, if a probe has chosen them already.
    settings: dict[str, dict[str, Any]] | None = None
