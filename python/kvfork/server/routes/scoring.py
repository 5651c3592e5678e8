"""How likely texts are, and what else could have stood at each position of one."""

import math
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from kvfork._batch.jobs import branches_record
from kvfork.server.errors import blaming, check_limit
from kvfork.server.fields import (
    Body,
    Count,
    Text,
    Texts,
    TokenIds,
    TopCount,
    TopLogprobs,
    Truncate,
    as_rows,
    check_reply_size,
    one_of,
)
from kvfork.server.jobs import Job, threaded
from kvfork.server.limits import MAX_CANDIDATES, MAX_WINDOW_TOKENS
from kvfork.server.tokens import count_tokens

router = APIRouter(tags=["Scoring"])

Positive = Annotated[int, Field(ge=1, lt=2**31)]
Options = Annotated[list[int | TokenIds | str], Field(fail_fast=True)]
Bos = Annotated[bool | str, one_of("true, false, or a token's spelling")] | None
Separators = Annotated[
    str | Annotated[list[str], Field(fail_fast=True)], one_of("a string, or a list of strings")
]


class ScoreRequest(Body):
    texts: Texts
    context: Texts | None = Field(None, description="One for all the texts, or one for each.")
    context_separator: Separators | None = Field(None, description="Goes before each text.")
    top_logprobs: TopCount = 0
    window: Positive | None = None
    stride: Positive | None = None
    truncate: Truncate = None
    bos: Bos = None
    special_tokens: bool = False


class Score(BaseModel, from_attributes=True):
    """A log-probability that does not exist, as for a first token, is null."""

    logprob: float | None
    token_ids: list[int]
    offsets: list[tuple[int, int]] | None
    logprobs: list[float | None]
    top_logprobs: TopLogprobs
    is_greedy: bool
    merged: bool
    bos: bool
    cached_tokens: int
    truncated_tokens: int


class Scores(BaseModel):
    data: list[Score]


class BranchRequest(Body):
    text: Text
    candidates: Annotated[
        Count
        | Annotated[list[Options], Field(fail_fast=True)]
        | dict[Annotated[str, Field(pattern=r"^(0|[1-9][0-9]{0,8})$")], Options],
        one_of("a count, a list of options for each position, or an object from positions to them"),
    ]
    allow: TokenIds | None = None
    next_top: TopCount = 0
    bos: Bos = None
    special_tokens: bool = False


class Branches(BaseModel):
    """The first five lists have an item for each candidate."""

    index: list[tuple[int, int]]
    token_ids: list[list[int]]
    logprob: list[float]
    merged: list[bool]
    next_top: TopLogprobs | None
    text_token_ids: list[int]
    offsets: list[tuple[int, int]] | None


@router.post("/v1/score", response_model=Scores)
@threaded
def score(job: Job, body: ScoreRequest) -> Scores:
    """The log-probability of one text, or of each of a list, and of each of its tokens."""
    texts = as_rows("texts", body.texts)
    with blaming("texts", body):
        most = None if body.window else job.model.context_length
        tokens = sum(count_tokens(job.model, text, body.special_tokens, most) for text in texts)
        check_reply_size("texts", tokens, body.top_logprobs)
        if body.window and body.stride:
            read = tokens * math.ceil(min(body.window, job.model.context_length) / body.stride)
            check_limit("stride", read, MAX_WINDOW_TOKENS, "tokens in all its windows")
        options = body.model_dump(exclude={"texts"})
        return Scores(data=job.model.score(texts, progress=job.progress, **options))


@router.post("/v1/branch", response_model=Branches)
@threaded
def branch(job: Job, body: BranchRequest) -> Branches:
    """Tries other tokens at each position of a text, which is computed once."""
    candidates: Any = body.candidates
    with blaming("text", body, position="candidates at position"):
        if isinstance(candidates, int):
            width = min(candidates, len(body.allow) if body.allow else job.model.vocab_size)
            count = width * count_tokens(
                job.model, body.text, body.special_tokens, job.model.context_length
            )
        elif isinstance(candidates, dict):
            candidates = {int(position): options for position, options in candidates.items()}
            count = sum(map(len, candidates.values()))
        else:
            count = sum(map(len, candidates))
        check_limit("candidates", count, MAX_CANDIDATES, "candidates")
        check_reply_size("next_top", count, body.next_top)

        options = body.model_dump(include={"allow", "bos", "special_tokens"})
        found = job.model.branch(body.text, candidates, progress=job.progress, **options)
        record = branches_record(found, body.next_top, job.progress)
    return Branches(**{**record, "next_top": record["next_top"] if body.next_top else None})
