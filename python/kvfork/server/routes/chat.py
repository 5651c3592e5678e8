"""OpenAI's /v1/chat/completions."""

import json
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, field_validator
from pydantic_core import PydanticCustomError

import kvfork
from kvfork.server.errors import Refusal
from kvfork.server.fields import STREAMS, Body, Count, TopCount, Unused, one_of
from kvfork.server.jobs import TheJob
from kvfork.server.limits import MAX_MESSAGES, MAX_TOOLS
from kvfork.server.routes.conversation import (
    TOOL_CHOICES,
    Conversation,
    ConversationRequest,
    Effort,
    Function,
    FunctionType,
    ToolMode,
    Verbosity,
    arguments_of,
    next_turn,
    offered,
)
from kvfork.server.routes.openai import RENAMED, Envelope, OpenAIRequest, Reply
from kvfork.server.tokens import TokenNames

router = APIRouter(tags=["OpenAI"])

Written: TypeAlias = dict[str, str | list[dict[str, Any]] | None]


class TextPart(Body):
    type: Literal["text"]
    text: str
    cache_control: Unused = None
    prompt_cache_breakpoint: Unused = None


class CalledFunction(Body):
    name: str
    arguments: str
    parsed_arguments: Unused = None


class ToolCall(Body):
    type: FunctionType
    id: str
    function: CalledFunction
    index: Unused = None


class Message(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        str | Annotated[list[TextPart], Field(fail_fast=True)],
        one_of('a string, or a list of {"type": "text"} parts; only text is supported'),
    ] = ""
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = Field(None, description="Another name for reasoning_content.")
    tool_calls: Annotated[list[ToolCall], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None
    # Clients add these to a reply, and send it back whole.
    annotations: Unused = None
    cache_control: Unused = None
    parsed: Unused = None
    provider_specific_fields: Unused = None

    @field_validator("content", mode="before")
    @classmethod
    def _name_other_parts(cls, content: object) -> object:
        for part in content if isinstance(content, list) else ():
            kind = part.get("type") if isinstance(part, dict) else None
            if isinstance(kind, str) and kind != "text":
                message = "it has a part of type {kind}, but only text is supported; leave it out"
                raise PydanticCustomError("part", message, {"kind": json.dumps(kind[:30])})
        return content

    def for_library(self) -> dict[str, Any]:
        if "content" not in self.model_fields_set and self.role != "assistant":
            raise Refusal(f"messages: a {self.role} message needs content", "messages")
        message = self.model_dump(
            exclude_none=True, exclude=None if self.tool_calls else {"tool_calls"}
        )
        return message | {"role": "system"} if self.role == "developer" else message


class Tool(Body):
    type: FunctionType
    function: Function
    cache_control: Unused = None


class FunctionName(Body):
    name: str


class NamedTool(Body):
    type: Literal["function"]
    function: FunctionName


class AllowedTools(Body):
    mode: Literal["auto", "required"]
    tools: Annotated[list[NamedTool], Field(max_length=MAX_TOOLS, fail_fast=True)]


class AllowedChoice(Body):
    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


class ChatRequest(ConversationRequest, OpenAIRequest):
    asks_for_nothing: ClassVar = OpenAIRequest.asks_for_nothing | {
        "functions": [[]],
        "function_call": ["none", "auto"],  # With no functions, these choose nothing.
        "modalities": [["text"]],
    }

    messages: Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    max_completion_tokens: Count | None = None
    max_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    tools: list[Tool] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: Annotated[ToolMode | NamedTool | AllowedChoice, TOOL_CHOICES] = "auto"
    reasoning_effort: Effort | None = None
    verbosity: Verbosity | None = None
    prediction: Unused = None

    def conversation(self) -> Conversation:
        if self.top_logprobs and not self.logprobs:
            raise Refusal("top_logprobs needs logprobs to be true", "top_logprobs")
        if len(most := {self.max_completion_tokens, self.max_tokens} - {None}) > 1:
            raise Refusal("max_tokens and max_completion_tokens differ; give one", "max_tokens")
        choice, allowed = self.tool_choice, None
        if isinstance(choice, AllowedChoice):
            allowed = [tool.function.name for tool in choice.allowed_tools.tools]
            choice = choice.allowed_tools.mode
        return Conversation(
            messages=[message.for_library() for message in self.messages],
            tools=offered([tool.function for tool in self.tools], allowed),
            tool_choice=choice if isinstance(choice, str) else choice.model_dump(),
            effort=self.reasoning_effort,
            verbosity=self.verbosity,
            most_tokens=next(iter(most), None),
            top_logprobs=self.top_logprobs,
        )


class TokenLogprob(BaseModel):
    token: str
    logprob: float
    bytes: list[int]


class ChosenToken(TokenLogprob):
    top_logprobs: list[TokenLogprob]


class ChatLogprobs(BaseModel):
    content: list[ChosenToken]
    refusal: None = None


class ChatChoice(BaseModel):
    index: int
    message: Written
    logprobs: ChatLogprobs | None
    finish_reason: str


class ChunkChoice(BaseModel):
    index: int
    delta: Written
    logprobs: ChatLogprobs | None = None
    finish_reason: str | None = None


@router.post("/v1/chat/completions", response_model=Envelope[ChatChoice], responses=STREAMS)
async def create_chat_completion(job: TheJob, body: ChatRequest) -> Response:
    """Writes the assistant's next turn. `model` may be the id of a document."""
    kind = "chat.completion.chunk" if body.stream else "chat.completion"
    reply = Reply(job, body, "chatcmpl", kind)

    def logprobs(new: kvfork.Delta | kvfork.Generation) -> ChatLogprobs | None:
        return _logprobs(job.service.token_names, body, new) if body.logprobs else None

    def part(index: int, delta: kvfork.Delta) -> ChunkChoice:
        written = _written(delta)
        for number, call in enumerate(written.get("tool_calls", ())):  # One delta has them all.
            call["index"] = number
        return ChunkChoice(index=index, delta=written, logprobs=logprobs(delta))

    most = "max_tokens" if body.max_completion_tokens is None else "max_completion_tokens"
    async with next_turn(job, body, RENAMED | {"max_new_tokens": most}) as deltas:
        for index in range(body.n if body.stream else 0):
            await reply.send(ChunkChoice, index=index, delta={"role": "assistant", "content": ""})
        async for index, delta in reply.counted(deltas):
            if body.stream and (delta.text or delta.reasoning or delta.tool_calls or body.logprobs):
                await reply.send(part, index, delta)
            if body.stream and delta.result:
                reason = delta.result.finish_reason
                await reply.send(ChunkChoice, index=index, delta={}, finish_reason=reason)
    return await reply.finish(
        lambda index, result: ChatChoice(
            index=index,
            message={"role": "assistant", "refusal": None, **_written(result)},
            logprobs=logprobs(result),
            finish_reason=result.finish_reason,
        )
    )


def _written(new: kvfork.Delta | kvfork.Generation) -> dict[str, Any]:
    written: dict[str, Any] = {"content": new.text}
    if new.reasoning:
        written["reasoning_content"] = new.reasoning
    if new.tool_calls:
        written["content"] = new.text or None
        written["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": arguments_of(call)},
            }
            for call in new.tool_calls
        ]
    return written


def _logprobs(
    token_names: TokenNames, body: ChatRequest, new: kvfork.Delta | kvfork.Generation
) -> ChatLogprobs:
    stops = set(body.stop_token_ids)

    def entry(token: int, logprob: float) -> dict[str, Any]:
        added = token_names.added_bytes(token, ignore_eos=bool(body.ignore_eos))
        added = [] if token in stops else added
        return {"token": token_names.name(token), "logprob": logprob, "bytes": added}

    tops = new.top_logprobs or [[]] * len(new.token_ids)
    return ChatLogprobs(
        content=[
            ChosenToken(**entry(token, p), top_logprobs=[TokenLogprob(**entry(*x)) for x in top])
            for token, p, top in zip(new.token_ids, new.logprobs, tops, strict=True)
        ]
    )
