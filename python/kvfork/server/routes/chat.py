"""OpenAI's /v1/chat/completions."""

import json
from contextlib import aclosing
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, field_validator
from pydantic_core import PydanticCustomError

import kvfork
from kvfork.server.errors import Refusal, blaming
from kvfork.server.fields import (
    STREAMS,
    Body,
    Count,
    TemplateArgs,
    TopCount,
    check_reply_size,
    one_of,
)
from kvfork.server.jobs import TheJob
from kvfork.server.limits import MAX_MESSAGES, MAX_REPLY_TOKENS
from kvfork.server.routes.openai import LABEL, RENAMED, Envelope, OpenAIRequest, Reply
from kvfork.server.tokens import TokenNames
from kvfork.server.workers import in_thread

router = APIRouter(tags=["OpenAI"])


class TextPart(Body):
    type: Literal["text"]
    text: str


class Function(Body):
    name: str
    arguments: str


class ToolCall(Body):
    id: str
    type: Literal["function"]
    function: Function

    def for_template(self) -> dict[str, Any]:
        """OpenAI sends the arguments as a string of JSON, but templates expect the data."""
        try:
            arguments = json.loads(self.function.arguments)
        except (ValueError, RecursionError):
            message = "messages: a tool call's arguments are not JSON, or are nested too deeply"
            raise Refusal(message, "messages") from None
        return self.model_dump() | {
            "function": {"name": self.function.name, "arguments": arguments}
        }


class Message(Body):
    asks_for_nothing: ClassVar = {"annotations": [[]]}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        str | Annotated[list[TextPart], Field(fail_fast=True)],
        one_of('a string, or a list of {"type": "text"} parts; only text is supported'),
    ] = ""
    name: str | None = None
    tool_calls: Annotated[list[ToolCall], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _name_other_parts(cls, content: object) -> object:
        for part in content if isinstance(content, list) else ():
            kind = part.get("type") if isinstance(part, dict) else None
            if isinstance(kind, str) and kind != "text":
                message = "it has a part of type {kind}, but only text is supported; leave it out"
                raise PydanticCustomError("part", message, {"kind": json.dumps(kind[:30])})
        return content

    def for_template(self) -> dict[str, Any]:
        if "content" not in self.model_fields_set and self.role != "assistant":
            raise Refusal(f"messages: a {self.role} message needs content", "messages")
        message = self.model_dump(exclude_none=True, exclude={"tool_calls"})
        if self.role == "developer":
            message["role"] = "system"
        if self.tool_calls:
            message["tool_calls"] = [call.for_template() for call in self.tool_calls]
        return message


class ChatRequest(OpenAIRequest):
    asks_for_nothing: ClassVar = {
        "tools": [[]],
        "functions": [[]],
        # With no tools, these choose nothing.
        "tool_choice": ["none", "auto"],
        "function_call": ["none", "auto"],
        "parallel_tool_calls": [False, True],
        "modalities": [["text"]],
        "service_tier": ["auto", "default"],
        "store": [False],
    }

    messages: Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    max_completion_tokens: Count | None = None
    max_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    chat_template_kwargs: TemplateArgs = None
    continue_final_message: bool = False
    metadata: dict[str, str] | None = Field(None, description=LABEL)
    prompt_cache_key: str | None = Field(None, description=LABEL)
    safety_identifier: str | None = Field(None, description=LABEL)


class TokenLogprob(BaseModel):
    token: str
    logprob: float
    bytes: list[int]


class ChosenToken(TokenLogprob):
    top_logprobs: list[TokenLogprob]


class ChatLogprobs(BaseModel):
    content: list[ChosenToken]


class ChatChoice(BaseModel):
    index: int
    message: dict[str, str]
    logprobs: ChatLogprobs | None
    finish_reason: str


class ChunkChoice(BaseModel):
    index: int
    delta: dict[str, str]
    logprobs: ChatLogprobs | None = None
    finish_reason: str | None = None


@router.post("/v1/chat/completions", response_model=Envelope[ChatChoice], responses=STREAMS)
async def create_chat_completion(job: TheJob, body: ChatRequest) -> Response:
    """Writes the assistant's next turn."""
    job.service.check_model(body.model)
    if body.top_logprobs and not body.logprobs:
        raise Refusal("top_logprobs needs logprobs to be true", "top_logprobs")
    if not job.model.has_chat_template:
        raise Refusal("this model has no chat template; use /v1/completions", "model")
    kind = "chat.completion.chunk" if body.stream else "chat.completion"
    reply = Reply(job, body, "chatcmpl", kind)

    def logprobs(new: kvfork.Delta | kvfork.Generation) -> ChatLogprobs | None:
        return _logprobs(job.service.token_names, body, new) if body.logprobs else None

    def part(index: int, delta: kvfork.Delta) -> ChunkChoice:
        return ChunkChoice(index=index, delta={"content": delta.text}, logprobs=logprobs(delta))

    with blaming("messages", body, **RENAMED):
        deltas = await job.model.aio.chat(
            await in_thread(lambda: [message.for_template() for message in body.messages]),
            template_args=body.chat_template_kwargs,
            continue_final_message=body.continue_final_message,
            max_new_tokens=_most_tokens(body, job.model.context_length),
            top_logprobs=body.top_logprobs,
            stream=True,
            progress=False,
            **body.settings(),
        )
        async with aclosing(deltas):
            for index in range(body.n if body.stream else 0):
                opening = {"role": "assistant", "content": ""}
                await reply.send(ChunkChoice, index=index, delta=opening)
            async for index, delta in reply.counted(deltas):
                if body.stream and (delta.text or body.logprobs):
                    await reply.send(part, index, delta)
                if body.stream and delta.result:
                    reason = delta.result.finish_reason
                    await reply.send(ChunkChoice, index=index, delta={}, finish_reason=reason)
    return await reply.finish(
        lambda index, result: ChatChoice(
            index=index,
            message={"role": "assistant", "content": result.text},
            logprobs=logprobs(result),
            finish_reason=result.finish_reason,
        )
    )


def _most_tokens(body: ChatRequest, context_length: int) -> int:
    """By default, a turn may fill the context, or else the largest reply."""
    given = {body.max_completion_tokens, body.max_tokens} - {None}
    if len(given) > 1:
        raise Refusal("max_tokens and max_completion_tokens differ; give one", "max_tokens")
    if (most := next(iter(given), None)) is None:
        return min(context_length, MAX_REPLY_TOKENS // (body.n * (1 + body.top_logprobs)))
    param = "max_completion_tokens" if body.max_tokens is None else "max_tokens"
    check_reply_size(param, body.n * min(most, context_length), body.top_logprobs)
    return most


def _logprobs(
    token_names: TokenNames, body: ChatRequest, new: kvfork.Delta | kvfork.Generation
) -> ChatLogprobs:
    def entry(token: int, logprob: float) -> dict[str, Any]:
        added = token_names.added_bytes(token, ignore_eos=bool(body.ignore_eos))
        return {"token": token_names.name(token), "logprob": logprob, "bytes": added}

    tops = new.top_logprobs or [[]] * len(new.token_ids)
    return ChatLogprobs(
        content=[
            ChosenToken(**entry(token, p), top_logprobs=[TokenLogprob(**entry(*x)) for x in top])
            for token, p, top in zip(new.token_ids, new.logprobs, tops, strict=True)
        ]
    )
