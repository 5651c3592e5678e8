"""The one path of chat completions and responses: a conversation, and the assistant's next turn."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

import kvfork
from kvfork.server.errors import Refusal, blaming
from kvfork.server.fields import Body, Label, TemplateArgs, Unused, check_reply_size, one_of
from kvfork.server.jobs import Deltas, Job
from kvfork.server.limits import MAX_REPLY_TOKENS
from kvfork.server.routes.openai import OpenAISampling
from kvfork.server.workers import in_thread

Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Verbosity: TypeAlias = Literal["low", "medium", "high"]
ToolMode: TypeAlias = Literal["none", "auto", "required"]
FunctionType: TypeAlias = Annotated[
    Literal["function"], one_of('"function", as built-in and custom tools are not implemented')
]
TOOL_CHOICES = one_of('"none", "auto", "required", one function, or "allowed_tools" of functions')


class Function(Body):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = Field(None, description="Refuse a schema that cannot be enforced whole.")

    def as_tool(self) -> dict[str, Any]:
        """Templates print it, so it has the same keys in the same order from either route."""
        shown = {name: getattr(self, name) for name in Function.model_fields}
        shown["strict"] = bool(self.strict)  # OpenAI's default, and not the library's.
        return {"type": "function", "function": {k: v for k, v in shown.items() if v is not None}}


class ConversationRequest(OpenAISampling):
    """The fields that both routes spell alike."""

    parallel_tool_calls: bool = True
    chat_template_kwargs: TemplateArgs = None
    continue_final_message: bool = False
    metadata: dict[str, str] | None = None
    cache_control: Unused = None
    prompt_cache_key: Label = None
    prompt_cache_options: Unused = None
    prompt_cache_retention: Unused = None
    safety_identifier: Label = None
    service_tier: Unused = None
    store: Unused = None

    def conversation(self) -> "Conversation":
        raise NotImplementedError


@dataclass(frozen=True)
class Conversation:
    """The rest, in the library's terms."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    tool_choice: Any
    effort: Effort | None
    verbosity: Verbosity | None
    most_tokens: int | None
    top_logprobs: int = 0

    @property
    def thinking(self) -> bool | None:
        return None if self.effort is None else self.effort != "none"

    @property
    def hints(self) -> dict[str, str]:
        """The template's variables for them."""
        hints = {"reasoning_effort": self.effort, "verbosity": self.verbosity}
        return {name: hint for name, hint in hints.items() if hint and hint != "none"}


def offered(tools: Sequence[Function], allowed: list[str] | None) -> list[dict[str, Any]]:
    """With `allowed`, only the tools of those names."""
    if unknown := set(allowed or ()) - {tool.name for tool in tools}:
        raise kvfork.InputError(f"tool_choice allows {min(unknown)[:100]!r}, which is not a tool")
    return [tool.as_tool() for tool in tools if allowed is None or tool.name in allowed]


def arguments_of(call: kvfork.ToolCall) -> str:
    return json.dumps(call.arguments, ensure_ascii=False)


@asynccontextmanager
async def next_turn(
    job: Job, body: ConversationRequest, fields: Mapping[str, str]
) -> AsyncIterator[Deltas]:
    """From the model, or from the document that `body.model` names.

    `fields` has the route's names for the library's keywords.
    """
    with blaming(fields.get("messages", "messages"), body, **fields):
        conversation = await in_thread(body.conversation)
        most = _most_tokens(conversation, body.n, job.model.context_length, fields)
        settings = body.settings() | {
            "max_new_tokens": most,
            "top_logprobs": conversation.top_logprobs,
            "stop_token_ids": body.stop_tokens(job.service.token_names),
            "progress": False,
        }
        async with AsyncExitStack() as stack:
            if job.service.names_a_document(body.model):
                with blaming("model", body, document_id="model"):
                    opening = job.documents.open(body.model, job.progress, job.end_turn)
                    document = await stack.enter_async_context(opening)
                    await in_thread(_check_layout, job, body.model, body, conversation, fields)
                question, history = await in_thread(_as_question, conversation.messages)
                deltas = await document.aio.ask(
                    question, history=history, sources=0, stream=True, **settings
                )
            else:
                deltas = await _chat(job, body, conversation, settings)
            async with aclosing(deltas):
                yield deltas


def _most_tokens(
    conversation: Conversation, n: int, context_length: int, fields: Mapping[str, str]
) -> int:
    """By default, a turn may fill the context, or else the largest reply."""
    most, top = conversation.most_tokens, conversation.top_logprobs
    if most is None:
        return min(context_length, MAX_REPLY_TOKENS // (n * (1 + top)))
    check_reply_size(fields["max_new_tokens"], n * min(most, context_length), top)
    return most


async def _chat(
    job: Job, body: ConversationRequest, conversation: Conversation, settings: dict[str, Any]
) -> Deltas:
    job.service.check_model(body.model)
    if not job.model.has_chat_template:
        raise Refusal("this model has no chat template; use /v1/completions", "model")
    deltas: Deltas = await job.model.aio.chat(
        conversation.messages,
        tools=conversation.tools or None,
        tool_choice=conversation.tool_choice,
        parallel_tool_calls=body.parallel_tool_calls,
        thinking=conversation.thinking,
        template_args=conversation.hints | (body.chat_template_kwargs or {}),
        continue_final_message=body.continue_final_message,
        stream=True,
        **settings,
    )
    return deltas


def _check_layout(
    job: Job,
    id: str,
    body: ConversationRequest,
    conversation: Conversation,
    fields: Mapping[str, str],
) -> None:
    """A document was laid out as it was uploaded, so a request cannot ask for another layout."""

    def refuse(keyword: str, way_out: str) -> None:
        param = fields.get(keyword, keyword)
        raise Refusal(f"{param} cannot be set for a document; {way_out}", param)

    if conversation.tool_choice not in ("auto", "none"):
        refuse("tool_choice", "it makes no calls, so leave it out")
    if body.continue_final_message:
        refuse("continue_final_message", "end with a question")
    thinking = {} if conversation.thinking is None else {"enable_thinking": conversation.thinking}
    wanted: dict[str, dict[str, Any]] = {
        name: {name: hint} for name, hint in conversation.hints.items()
    }
    wanted["reasoning_effort"] = thinking | wanted.get("reasoning_effort", {})
    wanted["template_args"] = body.chat_template_kwargs or {}
    if any(wanted.values()):
        source = job.documents.source(id)
        kept = {"enable_thinking": source.thinking} | source.template_args
        for keyword, variables in wanted.items():
            if kept | variables != kept:
                refuse(
                    keyword, f"upload it with {json.dumps(variables)[:200]} in chat_template_kwargs"
                )


def _as_question(messages: list[dict[str, Any]]) -> tuple[str, list[tuple[str, str]]]:
    """With its history. A system message goes before the question that follows it."""
    turns: list[str] = []
    for message in messages:
        if message["role"] == "tool" or message.get("tool_calls"):
            raise kvfork.InputError("a document takes no calls or their results; leave them out")
        content = message["content"]
        text = content if isinstance(content, str) else "".join(part["text"] for part in content)
        if (message["role"] == "assistant") == (len(turns) % 2 == 1):
            turns.append(text)
        elif turns:
            turns[-1] += f"\n\n{text}"
        else:
            break
    if len(turns) % 2 == 0 or messages[-1]["role"] == "assistant":
        raise kvfork.InputError("a chat with a document must start and end with a question")
    return turns[-1], list(zip(turns[:-1:2], turns[1::2], strict=True))
