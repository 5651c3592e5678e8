"""OpenAI's /v1/completions."""

import math
from collections.abc import Sequence
from contextlib import aclosing
from typing import ClassVar

from fastapi import APIRouter, Response
from pydantic import BaseModel

import kvfork
from kvfork.server.errors import Refusal, blaming, too_long
from kvfork.server.fields import (
    STREAMS,
    Count,
    Texts,
    TopCount,
    TopLogprobs,
    Truncate,
    as_rows,
    check_reply_size,
)
from kvfork.server.jobs import Job, TheJob
from kvfork.server.routes.openai import RENAMED, Envelope, OpenAIRequest, Reply
from kvfork.server.tokens import TextOffsets, TokenNames, count_tokens
from kvfork.server.workers import in_thread

router = APIRouter(tags=["OpenAI"])

# A longer prompt that is far past the context is refused from its start, with no exact count.
_COUNTED_CHARACTERS = 250_000


class CompletionRequest(OpenAIRequest):
    asks_for_nothing: ClassVar = OpenAIRequest.asks_for_nothing | {"best_of": [1], "suffix": [""]}

    prompt: Texts
    max_tokens: Count = 16
    logprobs: TopCount | None = None
    echo: bool = False
    truncate: Truncate = None
    special_tokens: bool = False


class Logprobs(BaseModel):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]

    def __add__(self, later: "Logprobs") -> "Logprobs":
        return Logprobs(**{name: column + getattr(later, name) for name, column in self})


class CompletionChoice(BaseModel):
    index: int = 0
    text: str
    logprobs: Logprobs | None = None
    finish_reason: str | None = None
    truncated_tokens: int = 0


@router.post("/v1/completions", response_model=Envelope[CompletionChoice], responses=STREAMS)
async def create_completion(job: TheJob, body: CompletionRequest) -> Response:
    """Continues one prompt, or each of a list. With `echo`, it scores the prompt too."""
    job.service.check_model(body.model)
    if "special_tokens" not in body.model_fields_set:
        body = body.model_copy(update={"special_tokens": job.service.defaults.special_tokens})
    prompts, top = as_rows("prompt", body.prompt, body.n), body.logprobs or 0
    most = min(body.max_tokens, job.model.context_length)
    check_reply_size("max_tokens", len(prompts) * body.n * most, top)
    reply = Reply(job, body, "cmpl", "text_completion")
    with blaming("prompt", body, **RENAMED):
        prompt_ids = await in_thread(_tokens_to_echo, job.model, body, prompts) if body.echo else []
        deltas = await job.model.aio.generate(
            prompts,
            max_new_tokens=body.max_tokens,
            top_logprobs=top,
            stop_token_ids=body.stop_tokens(job.service.token_names),
            truncate=body.truncate,
            special_tokens=body.special_tokens,
            stream=True,
            progress=False,
            **body.settings(),
        )
        async with aclosing(deltas):
            echoes = await _echoes(job, body, prompts, prompt_ids, reply) if body.echo else []
            choices = _Choices(job.service.token_names, body, echoes)
            if body.stream:
                await job.begin_stream()
                for index in range(len(echoes) * body.n):
                    await reply.send(echoes[index // body.n].model_copy, update={"index": index})
            async for index, delta in reply.counted(deltas):
                if body.stream and (delta.text or delta.result or body.logprobs is not None):
                    await reply.send(choices.part, index, delta)
    return await reply.finish(choices.whole)


class _Choices:
    def __init__(
        self, names: TokenNames, body: CompletionRequest, echoes: list[CompletionChoice]
    ) -> None:
        self._names = names
        self._body = body
        self._echoes = echoes
        self._offsets: dict[int, TextOffsets] = {}

    def part(self, index: int, new: kvfork.Delta | kvfork.Generation) -> CompletionChoice:
        choice = CompletionChoice(index=index, text=new.text)
        if (result := new.result if isinstance(new, kvfork.Delta) else new) is not None:
            choice.finish_reason = result.finish_reason
            choice.truncated_tokens = result.truncated_tokens
        if self._body.logprobs is not None:
            start = len(self._echoes[index // self._body.n].text) if self._echoes else 0
            text = self._offsets.setdefault(index, TextOffsets(self._names, start))
            offsets = text.offsets(new.token_ids)
            choice.logprobs = _logprobs(
                self._names, new.token_ids, new.logprobs, new.top_logprobs, offsets
            )
        return choice

    def whole(self, index: int, result: kvfork.Generation) -> CompletionChoice:
        choice = self.part(index, result)
        if self._echoes:
            echo = self._echoes[index // self._body.n]
            choice.text = echo.text + choice.text
            if echo.logprobs and choice.logprobs:
                choice.logprobs = echo.logprobs + choice.logprobs
        return choice


def _tokens_to_echo(
    model: kvfork.Model, body: CompletionRequest, prompts: Sequence[str | list[int]]
) -> list[list[int]]:
    if body.truncate:
        raise Refusal("truncate cannot go with echo; shorten the prompt yourself", "truncate")
    far = 2 * model.context_length
    for text in (prompt for prompt in prompts if len(prompt) > _COUNTED_CHARACTERS):
        if isinstance(text, str) and count_tokens(model, text, body.special_tokens, far) == far:
            raise kvfork.ContextOverflow(
                f"the text has {len(text):,} characters, which make more tokens than the "
                f"{model.context_length} that the model's context holds; shorten it"
            )
    ids = [model.tokenize(prompt, special_tokens=body.special_tokens) for prompt in prompts]
    check_reply_size("prompt", sum(map(len, ids)) * body.n, body.logprobs or 0)
    # Harnesses drop the last entry as the generated one, and would lose the prompt's last instead.
    if (longest := max(map(len, ids))) + bool(body.max_tokens) > model.context_length:
        raise too_long(
            "prompt",
            f"it has {longest} tokens and max_tokens is {body.max_tokens}, but the context "
            f"holds {model.context_length}; shorten the prompt",
        )
    return ids


async def _echoes(
    job: Job,
    body: CompletionRequest,
    prompts: Sequence[str | list[int]],
    prompt_ids: list[list[int]],
    reply: Reply,
) -> list[CompletionChoice]:
    """What each prompt's choices start with."""
    model = job.model
    scores: Sequence[kvfork.Score | None] = [None] * len(prompts)
    if body.logprobs is not None:
        # These are the prompts that are continued, so they get no start token that those lack.
        scores = await model.aio.score(
            prompts,
            bos=None if await in_thread(model.tokenize, "") else False,
            top_logprobs=body.logprobs,
            special_tokens=body.special_tokens,
            progress=job.progress,
        )

    def echo(row: int) -> CompletionChoice:
        prompt, ids, names = prompts[row], prompt_ids[row], job.service.token_names
        text = prompt if isinstance(prompt, str) else model.detokenize(prompt)
        if (score := scores[row]) is None:
            return CompletionChoice(text=text)
        reply.count_cached(row, score.cached_tokens)
        # A BOS that was added gets an entry, but has no probability and no place in the text.
        added = len(ids) - len(score.token_ids)
        spans = score.offsets
        offsets = (
            TextOffsets(names).offsets(ids) if spans is None else [start for start, _ in spans]
        )
        logprobs = _logprobs(
            names,
            ids,
            [math.nan] * added + score.logprobs,
            [[]] * added + score.top_logprobs if body.logprobs else [],
            [0] * added + offsets,
        )
        return CompletionChoice(text=text, logprobs=logprobs)

    return await in_thread(lambda: [echo(row) for row in range(len(prompts))])


def _logprobs(
    names: TokenNames, ids: list[int], values: list[float], tops: TopLogprobs, offsets: list[int]
) -> Logprobs:
    def alternatives(position: int) -> dict[str, float]:
        found = dict(tops[position] if tops else []) | {ids[position]: values[position]}
        named = names.distinct(found, first=ids[position])
        return {named[token]: value for token, value in found.items()}

    return Logprobs(
        tokens=[names.name(token) for token in ids],
        token_logprobs=[None if math.isnan(value) else value for value in values],
        top_logprobs=[None if math.isnan(v) else alternatives(i) for i, v in enumerate(values)],
        text_offset=offsets,
    )
