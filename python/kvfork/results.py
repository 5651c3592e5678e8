"""What the calls return: plain data, with no tie to a model."""

from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from kvfork.errors import Error

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

FinishReason = Literal["stop", "length", "tool_calls", "error"]


@dataclass(frozen=True, slots=True)
class FileText:
    """What `kvfork.read_file` finds in a file."""

    name: str
    text: str
    page_starts: tuple[int, ...] = ()
    """Where each page starts in `text`. Empty for a format without pages."""


@dataclass(frozen=True, slots=True)
class Source:
    """A span of a document: its own text, from `start` to `end`."""

    document: str | None
    """The document's name, if it has one."""
    text: str
    start: int
    end: int
    page: int | None
    """Where the span starts, from 1. None for a document without pages."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A whole call, whose arguments are valid under its tool's schema."""

    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Generation:
    """One continuation of one prompt. Log-probabilities are those of the raw distribution."""

    text: str
    """Without the end token or stop string. Empty when the model has no tokenizer."""
    token_ids: list[int]
    logprobs: list[float]
    top_logprobs: list[list[tuple[int, float]]]
    """For each token, the likeliest (id, log-probability) pairs. Empty unless asked for."""
    finish_reason: FinishReason
    prompt_tokens: int
    """The prefix included."""
    cached_tokens: int = field(compare=False)
    """How many prompt tokens were not computed. It depends on the cache, so `==` skips it."""
    truncated_tokens: int = 0
    error: Error | None = None
    sources: list[Source] = field(default_factory=list)
    """Where to check an answer, the best first. Empty unless asked for."""
    reasoning: str = ""
    """The model's thought, which `text` leaves out."""
    tool_calls: list[ToolCall] = field(default_factory=list)

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's turn, to append to the conversation."""
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in self.tool_calls
        ]
        more = {"reasoning_content": self.reasoning, "tool_calls": deepcopy(calls)}
        return {"role": "assistant", "content": self.text} | {k: v for k, v in more.items() if v}


@dataclass(frozen=True, slots=True)
class Delta:
    """What is new in one sample of one row of a stream."""

    index: int
    sample: int
    text: str
    token_ids: list[int]
    result: Generation | None = None
    """Set on the sample's last delta."""
    logprobs: list[float] = field(default_factory=list)
    top_logprobs: list[list[tuple[int, float]]] = field(default_factory=list)
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Score:
    """How likely one text is. Its context, its prefix and a BOS that was added are not scored."""

    logprob: float
    """The sum of `logprobs`, less any NaN. A sum of nothing is NaN."""
    token_ids: list[int]
    offsets: list[tuple[int, int]] | None
    """Each token's (start, end) in the text. None if the text was given as ids."""
    logprobs: list[float]
    """NaN for a first token with nothing before it."""
    top_logprobs: list[list[tuple[int, float]]]
    """For each token, the likeliest (id, log-probability) pairs. Empty unless asked for."""
    is_greedy: bool
    """Some token was scored, and each was the likeliest."""
    merged: bool
    """A token would have spanned the end of the context, so the text was tokenised alone."""
    bos: bool
    """What came before the text started with BOS."""
    cached_tokens: int = field(compare=False)
    truncated_tokens: int = 0
    error: Error | None = None
    tokens: list[str] = field(default_factory=list)
    """Each token's text, or for part of a character its bytes, as in "bytes:\\xe8"."""
    ranks: list[int] = field(default_factory=list)
    """From 1 for the likeliest, and 0 beside a NaN. Empty unless asked for."""

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each token, for `pandas.DataFrame`."""
        unplaced = [(None, None)] * len(self.token_ids)
        columns: Any = zip(
            self.tokens, self.token_ids, self.offsets or unplaced, self.logprobs, strict=True
        )
        return [
            {
                "token_index": index,
                "token": token,
                "token_id": token_id,
                "start": start,
                "end": end,
                "logprob": logprob,
                **({"rank": self.ranks[index] or None} if self.ranks else {}),
            }
            for index, (token, token_id, (start, end), logprob) in enumerate(columns)
        ]


@dataclass(frozen=True, slots=True, eq=False)
class States:
    """One text's hidden states."""

    hidden: "dict[int, NDArray[np.float32]]"
    """By layer, as they were given: [tokens, width], [words, width], or pooled to [width]."""
    token_ids: list[int]
    """With any BOS, and without the prefix."""
    tokens: list[str]
    offsets: list[tuple[int, int]] | None
    """Each token's (start, end) in the text. None if the text was given as ids."""
    words: list[str] = field(default_factory=list)
    """Empty unless pooled by word, as is the next."""
    splits_token: list[bool] = field(default_factory=list)
    """Whether each word starts or ends inside a token."""
    error: Error | None = None


@dataclass(frozen=True, slots=True)
class Choice:
    """Which option is the likeliest answer. `best` and `index` are None only with an `error`."""

    best: str | list[int] | None
    index: int | None
    probabilities: list[float]
    """Of each option, given that the answer is one of them. They sum to 1."""
    logprobs: list[float]
    """Of each option, in the model's raw distribution."""
    error: Error | None = None


@dataclass(frozen=True, slots=True)
class Extraction:
    """What one document says for each field of a schema."""

    document: str | None
    values: dict[str, Any]
    """As JSON has them. With an `error`, the fields that failed are missing."""
    sources: dict[str, Source | None]
    """None where the value is None, or no sentence shares a word with it or its question."""
    parsed: Any = None
    """An instance of the schema's class, if a class was given."""
    error: Error | None = None


@dataclass(frozen=True, slots=True)
class Put:
    """What `Library.put` did with one text or file."""

    name: str
    status: Literal["added", "replaced", "unchanged", "failed"]
    error: Error | None = None


class _WordNotes(TypedDict, total=False):
    splits_token: bool
    """With `words` or `spans`: whether it starts or ends inside a token."""
    error: Error | None
    """With `errors="return"`. A row that failed has one record, of NaNs."""


class WordSurprisal(_WordNotes):
    """One word of one text. The figures are in bits."""

    row: int
    word_index: int
    word: str
    start: int
    end: int
    surprisal: float
    corrected: float
    entropy: float


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """A loaded model, and how it runs."""

    name: str
    architecture: str
    dtype: str
    device: str
    isa: str
    threads: int
    fingerprint: str
    """Covers every weight, the settings that change the numbers, and the tokenizer."""
    context_length: int
    vocab_size: int
    hidden_size: int
    layers: int
    kv_heads: int
    head_dim: int
    end_token_ids: list[int]
    weight_bytes: int
    memory_budget: int
    numerics: str = ""
    """Models that agree in this, the fingerprint and the dtype give the same bits."""
    snapshot_bytes: int = 0
    """What one copy of a hybrid's recurrent state takes. Other models have none."""
    snapshot_interval: int = 0
    """The most tokens that a fork of a hybrid computes again."""
    weights: str = ""
    """How its matrices are kept, the commonest format first, as in "Q4_K, Q6_K"."""
    pooling: str | None = None
    """How `embed` pools by default: "last" or "mean", if the model's folder says."""
    instruction: str | None = None
    """What `embed` puts before a string that has no prefix."""
    closing_tokens: int = 0
    """How many tokens `embed` puts after a string."""


@dataclass(frozen=True, slots=True)
class Stats:
    """A model's work since it was loaded, and its cache now."""

    computed_tokens: int
    """Tokens that went through the layers."""
    cached_tokens: int
    """Prompt tokens that did not have to."""
    drafted_tokens: int
    """Guesses at a row's next tokens. They count as computed."""
    accepted_tokens: int
    """The guesses that were right, and so saved a step."""
    kv_bytes: int
    held_kv_bytes: int
    """The part of `kv_bytes` that eviction cannot free."""


@dataclass(frozen=True, slots=True)
class SystemInfo:
    """What a model would run on if it were loaded now."""

    version: str
    isa: str
    supported_isas: list[str]
    """The fastest first."""
    threads: int
    devices: list[str]
    """Those that can be used."""
    gpus: dict[str, str] = field(default_factory=dict)
    """The model and memory of each card that was found, by device."""
    unusable_devices: dict[str, str] = field(default_factory=dict)
    """Why each cannot be used, and the way out."""


@dataclass(frozen=True, slots=True)
class StoredPrefix:
    """A file in a store."""

    name: str
    path: Path
    nbytes: int
    last_used: datetime
    model: str
    fingerprint: str
    dtype: str
    isa: str
    tokens: int
    preview: str
    """How its text begins, on one line. Empty if it was made from token ids."""
    problem: str | None = None
    """Why the file cannot be read. The fields from `model` on may then be empty."""
