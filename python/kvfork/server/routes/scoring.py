"""How likely texts are, and what else could have stood at each position of one."""

import math
from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

import kvfork
from kvfork._batch.jobs import branches_record
from kvfork.server.errors import Refusal, blaming, check_limit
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
from kvfork.server.jobs import TheJob
from kvfork.server.limits import MAX_CANDIDATES, MAX_WINDOW_TOKENS
from kvfork.server.tokens import count_tokens
from kvfork.server.workers import in_thread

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
async def score(job: TheJob, body: ScoreRequest) -> Response:
    """The log-probability of one text, or of each of a list, and of each of its tokens."""
    texts = as_rows("texts", body.texts)
    with blaming("texts", body):
        await in_thread(_check_scores, job.model, body, texts)
        options = {name: value for name, value in body if name != "texts"}
        scores = await job.model.aio.score(texts, progress=job.progress, **options)
    return await job.reply(Scores, data=scores)


@router.post("/v1/branch", response_model=Branches)
async def branch(job: TheJob, body: BranchRequest) -> Response:
    """Tries other tokens at each position of a text, which is computed once."""
    with blaming("text", body, position="candidates at position"):
        candidates = await in_thread(_checked_candidates, job.model, body)
        options = body.model_dump(include={"allow", "bos", "special_tokens"})
        found = await job.model.aio.branch(body.text, candidates, progress=job.progress, **options)
        top = await found.aio.next_top(body.next_top, progress=False) if body.next_top else None
    return await job.reply(_branches, found, top)


def _check_scores(model: kvfork.Model, body: ScoreRequest, texts: list[str | list[int]]) -> None:
    most = None if body.window else model.context_length
    tokens = sum(count_tokens(model, text, body.special_tokens, most) for text in texts)
    check_reply_size("texts", tokens, body.top_logprobs)
    if body.window and body.stride:
        read = tokens * math.ceil(min(body.window, model.context_length) / body.stride)
        check_limit("stride", read, MAX_WINDOW_TOKENS, "tokens in all its windows")


def _checked_candidates(model: kvfork.Model, body: BranchRequest) -> Any:
    """As the library takes them."""
    if body.text == []:  # The library would take it for a batch of no texts.
        raise Refusal("text is empty; give some text", "text")
    candidates: Any = body.candidates
    if isinstance(candidates, int):
        width = min(candidates, len(body.allow) if body.allow else model.vocab_size)
        count = width * count_tokens(model, body.text, body.special_tokens, model.context_length)
    elif isinstance(candidates, dict):
        candidates = {int(position): options for position, options in candidates.items()}
        count = sum(map(len, candidates.values()))
    else:
        count = sum(map(len, candidates))
    check_limit("candidates", count, MAX_CANDIDATES, "candidates")
    check_reply_size("next_top", count, body.next_top)
    return candidates


def _branches(found: kvfork.Branches, top: tuple[Any, Any] | None) -> Branches:
    pairs = None
    if top is not None:
        rows = zip(*(array.tolist() for array in top), strict=True)
        pairs = [list(zip(*row, strict=True)) for row in rows]
    return Branches(**{**branches_record(found, None, False), "next_top": pairs})
