"""What OpenAI's routes that generate share."""

import secrets
import time
from collections.abc import AsyncIterator, Callable
from itertools import starmap
from typing import Any, ClassVar, Generic, Literal, ParamSpec, TypeVar

from fastapi import Response
from pydantic import BaseModel, Field

import kvfork
from kvfork.server.errors import Refusal
from kvfork.server.fields import Body, Count, Label, Sampling, TokenIds
from kvfork.server.jobs import Deltas, Job
from kvfork.server.tokens import TokenNames

RENAMED = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "json_schema": "response_format",
    "template_args": "chat_template_kwargs",
}
"""The library's keywords, as these routes spell them."""

P = ParamSpec("P")
ChoiceT = TypeVar("ChoiceT", bound=BaseModel)


class StreamOptions(Body):
    asks_for_nothing: ClassVar = {"include_obfuscation": [False]}

    include_usage: bool = False


class NamedSchema(Body):
    name: str | None = None
    description: str | None = None
    strict: bool | None = Field(None, description="The schema is always enforced.")
    definition: dict[str, Any] = Field(alias="schema")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def required_schema(self) -> dict[str, Any] | None:
        if (self.type == "json_schema") != (self.json_schema is not None):
            message = 'response_format must have json_schema just when its type is "json_schema"'
            raise Refusal(message, "response_format")
        if self.json_schema is not None:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class OpenAISampling(Sampling):
    asks_for_nothing: ClassVar = {"top_k": [-1]}  # vLLM's way to say all.

    model: str | None = None
    temperature: float = 1.0
    min_tokens: Count | None = None
    stop_token_ids: TokenIds = Field([])
    user: Label = None

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"min_new_tokens": self.min_tokens}

    def stop_tokens(self, token_names: TokenNames) -> set[int] | None:
        """Those that would not end the reply anyway, as only they cannot go with a format."""
        ends = frozenset() if self.ignore_eos else token_names.end_tokens
        return set(self.stop_token_ids) - ends or None


class OpenAIRequest(OpenAISampling):
    """Of a completion, or of a chat's."""

    response_format: ResponseFormat | None = None
    stream_options: StreamOptions | None = None

    def settings(self) -> dict[str, Any]:
        if self.stream_options is not None and not self.stream:
            raise Refusal("stream_options needs stream to be true", "stream_options")
        settings = super().settings()
        if self.response_format and (schema := self.response_format.required_schema()) is not None:
            settings["json_schema"] = schema
        return settings


class PromptDetails(BaseModel):
    cached_tokens: int


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails


class Envelope(BaseModel, Generic[ChoiceT]):
    """A reply, or one event of a stream."""

    id: str
    object: str
    created: int
    model: str
    choices: list[ChoiceT]
    usage: Usage | None


class Reply:
    """Collects one request's usage, and wraps its choices."""

    def __init__(self, job: Job, body: OpenAIRequest, id_prefix: str, kind: str) -> None:
        self._job = job
        self._body = body
        self._heading: dict[str, Any] = {
            "id": f"{id_prefix}-{secrets.token_hex(12)}",
            "object": kind,
            "created": int(time.time()),
            "model": body.model or job.service.name,
        }
        self._prompt_tokens: dict[int, int] = {}
        self._cached_tokens: dict[int, int] = {}
        self._results: dict[int, kvfork.Generation] = {}

    async def counted(self, deltas: Deltas) -> AsyncIterator[tuple[int, kvfork.Delta]]:
        """Each with the index of its choice."""
        async for delta in self._job.measured(deltas):
            index = delta.index * self._body.n + delta.sample
            if (result := delta.result) is not None:
                self._results[index] = result
                self._prompt_tokens[delta.index] = result.prompt_tokens
                self.count_cached(delta.index, result.cached_tokens)
            yield index, delta

    def count_cached(self, row: int, tokens: int) -> None:
        """A prompt counts once, and what its samples take from one another is not reuse."""
        self._cached_tokens[row] = min(tokens, self._cached_tokens.get(row, tokens))

    async def send(
        self, choice: Callable[P, BaseModel], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        await self._job.send(lambda: self._wrap([choice(*args, **kwargs)], None))

    async def finish(self, choice: Callable[[int, kvfork.Generation], BaseModel]) -> Response:
        """The whole reply. A stream has sent its choices already, and gets only its usage."""
        if not self._body.stream:
            choices = starmap(choice, sorted(self._results.items()))
            return await self._job.reply(lambda: self._wrap(list(choices), self._usage()))
        if self._body.stream_options and self._body.stream_options.include_usage:
            await self._job.send(self._wrap, [], self._usage())
        return self._job.end_stream()

    def _wrap(self, choices: list[BaseModel], usage: Usage | None) -> BaseModel:
        return Envelope[Any](**self._heading, choices=choices, usage=usage)

    def _usage(self) -> Usage:
        prompt_tokens = sum(self._prompt_tokens.values())
        completion_tokens = sum(len(result.token_ids) for result in self._results.values())
        return Usage(
            prompt_tokens=prompt_tokens,
            completion_tokens=completion_tokens,
            total_tokens=prompt_tokens + completion_tokens,
            prompt_tokens_details=PromptDetails(cached_tokens=sum(self._cached_tokens.values())),
        )
