"""A request to /v1/responses, and the conversation that it spells."""

from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import Discriminator, Field, Tag

from kvfork.server.errors import Refusal, check_limit
from kvfork.server.fields import Body, Count, TextOrList, Unused, one_of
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
    offered,
)
from kvfork.server.routes.openai import NamedSchema, StreamOptions

Stored: TypeAlias = Annotated[
    None, one_of("left out, as nothing is stored here; send the whole conversation in input")
]


class TextPart(Body):
    type: Annotated[
        Literal["input_text", "output_text", "reasoning_text", "summary_text"],
        one_of('a kind of text, such as "input_text"; images, audio and files are not supported'),
    ]
    text: str
    # Clients send a reply's parts back whole.
    annotations: Unused = None
    logprobs: Unused = None
    parsed: Unused = None
    cache_control: Unused = None
    prompt_cache_breakpoint: Unused = None


Parts: TypeAlias = Annotated[list[TextPart], Field(fail_fast=True)]


class Item(Body):
    id: Unused = None
    status: Unused = None


class InputMessage(Item):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: TextOrList[TextPart]
    phase: Unused = None


class InputReasoning(Item):
    type: Literal["reasoning"]
    summary: Parts = Field([])
    content: Parts = Field([])
    encrypted_content: Annotated[
        Literal[""], one_of("left out, as only its maker can read it; give the thought in content")
    ] = ""


class InputCall(Item):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str
    parsed_arguments: Unused = None


class CallOutput(Item):
    type: Literal["function_call_output"]
    call_id: str
    output: TextOrList[TextPart]
    name: Unused = None


def _kind(item: object) -> str | None:
    if not isinstance(item, dict):
        return None
    return f"<{item.get('type') or ('message' if item.keys() - {'id', 'type'} else '')}>"


InputItem: TypeAlias = Annotated[
    Annotated[InputMessage, Tag("<message>")]
    | Annotated[InputReasoning, Tag("<reasoning>")]
    | Annotated[InputCall, Tag("<function_call>")]
    | Annotated[CallOutput, Tag("<function_call_output>")],
    Discriminator(
        _kind,
        custom_error_type="item",
        custom_error_message="it must be a whole message, reasoning, function_call or "
        "function_call_output; nothing is stored to refer to, and no tool is built in",
    ),
]


class _Typed(Body):
    """A base, so that `type` is checked first."""

    type: FunctionType


class FunctionTool(Function, _Typed):
    asks_for_nothing: ClassVar = {"defer_loading": [False]}


class NamedFunction(Body):
    type: Literal["function"]
    name: str


class AllowedFunctions(Body):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: Annotated[list[NamedFunction], Field(max_length=MAX_TOOLS, fail_fast=True)]


class PlainFormat(Body):
    type: Literal["text", "json_object"]


class SchemaFormat(NamedSchema):
    type: Literal["json_schema"]
    name: str = "response"


class TextOptions(Body):
    format: Annotated[
        PlainFormat | SchemaFormat,
        one_of('of the type "text", "json_object", or "json_schema" with its schema'),
    ] = PlainFormat(type="text")
    verbosity: Verbosity | None = None


class ReasoningOptions(Body):
    asks_for_nothing: ClassVar = {"context": ["auto"], "mode": ["standard"]}

    effort: Effort | None = None
    summary: Unused = None
    generate_summary: Unused = None


class ResponseRequest(ConversationRequest):
    asks_for_nothing: ClassVar = ConversationRequest.asks_for_nothing | {
        "background": [False],
        "context_management": [[]],
        "top_logprobs": [0],
        "truncation": ["disabled"],
    }

    previous_response_id: Stored = None
    conversation_id: Stored = Field(None, alias="conversation")
    prompt: Stored = None
    background: Stored = None
    input: TextOrList[InputItem]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: list[FunctionTool] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: Annotated[ToolMode | NamedFunction | AllowedFunctions, TOOL_CHOICES] = "auto"
    reasoning: ReasoningOptions = ReasoningOptions()
    text: TextOptions = TextOptions()
    include: list[str] = Field([], fail_fast=True)
    n: Annotated[Literal[1], one_of("1; use /v1/chat/completions for more")] = 1
    stream_options: StreamOptions | None = None
    max_tool_calls: Unused = None  # It counts only the calls of built-in tools.

    def settings(self) -> dict[str, Any]:
        wanted = self.text.format
        if isinstance(wanted, SchemaFormat):
            return super().settings() | {"json_schema": wanted.definition}
        any_object = {"type": "object"} if wanted.type == "json_object" else None
        return super().settings() | {"json_schema": any_object}

    def conversation(self) -> Conversation:
        if "message.output_text.logprobs" in self.include:
            raise Refusal("include cannot have logprobs; use /v1/chat/completions", "include")
        choice: Any = self.tool_choice
        allowed = None
        if isinstance(choice, AllowedFunctions):
            choice, allowed = choice.mode, [tool.name for tool in choice.tools]
        elif isinstance(choice, NamedFunction):
            choice = {"type": "function", "function": {"name": choice.name}}
        return Conversation(
            messages=self._messages(),
            tools=offered(self.tools, allowed),
            tool_choice=choice,
            effort=self.reasoning.effort,
            verbosity=self.text.verbosity,
            most_tokens=self.max_output_tokens,
        )

    def _messages(self) -> list[dict[str, Any]]:
        messages = [{"role": "system", "content": self.instructions}] if self.instructions else []
        if isinstance(self.input, str):
            return [*messages, {"role": "user", "content": self.input}]
        if not self.input:
            raise Refusal("input is empty; give a string, or one item or more", "input")
        check_limit("input", len(self.input), MAX_MESSAGES, "items")
        for item in self.input:
            _add(messages, item)
        return messages


def _add(messages: list[dict[str, Any]], item: InputItem) -> None:
    """A thought, a text and calls are items of their own here, but one message in a chat."""
    last: dict[str, Any] = messages[-1] if messages else {"role": None}

    def reply(*, unless: tuple[str, ...] = ()) -> dict[str, Any]:
        if last["role"] != "assistant" or any(map(last.get, unless)):
            messages.append({"role": "assistant", "content": ""})
        return messages[-1]

    if isinstance(item, CallOutput):
        content = _content(item.output)
        messages.append({"role": "tool", "content": content, "tool_call_id": item.call_id})
    elif isinstance(item, InputCall):
        function = {"name": item.name, "arguments": item.arguments}
        call = {"type": "function", "id": item.call_id, "function": function}
        reply().setdefault("tool_calls", []).append(call)
    elif isinstance(item, InputReasoning):
        if thought := _joined(item.content or item.summary):
            reply(unless=("reasoning_content", "content", "tool_calls"))["reasoning_content"] = (
                thought
            )
    elif item.role == "assistant":
        reply(unless=("content",))["content"] = _joined(item.content)
    elif item.role == "user":
        messages.append({"role": "user", "content": _content(item.content)})
    elif last["role"] == "system":  # Many templates print only one.
        last["content"] += f"\n\n{_joined(item.content)}"
    else:
        messages.append({"role": "system", "content": _joined(item.content)})


def _content(given: str | list[TextPart]) -> str | list[dict[str, str]]:
    return given if isinstance(given, str) else [{"type": "text", "text": x.text} for x in given]


def _joined(given: str | list[TextPart]) -> str:
    return given if isinstance(given, str) else "".join(part.text for part in given)
