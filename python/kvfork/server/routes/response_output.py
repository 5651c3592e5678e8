"""A reply of /v1/responses, and the events that build it up."""

import secrets
import time
from collections.abc import Iterator
from itertools import count
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, Field
from pydantic_core import PydanticSerializationError

import kvfork
from kvfork.server.errors import Refusal
from kvfork.server.jobs import NamedEvent
from kvfork.server.routes.conversation import arguments_of
from kvfork.server.routes.response_input import ResponseRequest

Status: TypeAlias = Literal["in_progress", "completed", "incomplete"]
Events: TypeAlias = Iterator[NamedEvent]
_Kind: TypeAlias = Literal["reasoning_text", "output_text"]

_ECHOED = (
    "instructions",
    "max_output_tokens",
    "metadata",
    "parallel_tool_calls",
    "reasoning",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_p",
)


class ResponseUsage(BaseModel):
    input_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    total_tokens: int


class ResponseObject(BaseModel, extra="allow"):
    """It repeats the request's settings too."""

    id: str
    object: Literal["response"] = "response"
    created_at: int
    completed_at: int | None = None
    model: str
    status: Status = "in_progress"
    error: None = None
    incomplete_details: dict[str, str] | None = None
    output: list[dict[str, Any]] = Field([])
    usage: ResponseUsage | None = None
    store: Literal[False] = False


class ResponseWriter:
    """Follows one turn. Its items are the thought, the text and then the calls."""

    def __init__(self, model: kvfork.Model, name: str, body: ResponseRequest) -> None:
        self._model = model
        self.response = ResponseObject(
            id=_new_id("resp"), created_at=int(time.time()), model=name, **_echo(body)
        )
        self._numbers = count()
        self._items: list[dict[str, Any]] = []
        self._kind: _Kind | None = None  # Of the item that is being written.
        self._id = ""
        self._pieces: list[str] = []

    def begin(self) -> Events:
        yield self._event("created", response=self.response)
        yield self._event("in_progress", response=self.response)

    def add(self, new: kvfork.Delta | kvfork.Generation) -> Events:
        if new.reasoning:
            yield from self._write("reasoning_text", new.reasoning)
        if new.text:
            yield from self._write("output_text", new.text)

    def end(self, result: kvfork.Generation) -> Events:
        """All but the `last_event`."""
        status: Status = "incomplete" if result.finish_reason == "length" else "completed"
        if result.finish_reason == "stop" and not result.text:
            yield from self._open("output_text")
        yield from self._close(status)
        for call in result.tool_calls:
            yield from self._call(call)
        ending = (
            {"completed_at": int(time.time())}
            if status == "completed"
            else {"incomplete_details": {"reason": "max_output_tokens"}}
        )
        self.response = self.response.model_copy(
            update={"status": status, "output": self._items, "usage": self._usage(result), **ending}
        )

    def last_event(self) -> NamedEvent:
        return self._event(self.response.status, response=self.response)

    def failure_event(self, refusal: Refusal) -> NamedEvent:
        """The specification has its fields at the top, and OpenAI's client looks in `error`."""
        fields = {"type": "error", "sequence_number": next(self._numbers), "error": refusal.problem}
        return NamedEvent.model_validate(refusal.problem | fields)

    def _write(self, kind: _Kind, text: str) -> Events:
        if kind != self._kind:
            yield from self._open(kind)
        self._pieces.append(text)
        yield self._of_part(f"{kind}.delta", delta=text, **_no_logprobs(kind))

    def _open(self, kind: _Kind) -> Events:
        yield from self._close("completed")
        self._kind, self._pieces = kind, []
        self._id = _new_id("msg" if kind == "output_text" else "rs")
        yield self._of_item("added", self._item("in_progress", []))
        yield self._of_part("content_part.added", part=_part(kind, ""))

    def _close(self, status: Status) -> Events:
        if (kind := self._kind) is None:
            return
        part = _part(kind, text := "".join(self._pieces))
        yield self._of_part(f"{kind}.done", text=text, **_no_logprobs(kind))
        yield self._of_part("content_part.done", part=part)
        yield self._finish(self._item(status, [part]))
        self._kind = None

    def _call(self, call: kvfork.ToolCall) -> Events:
        arguments, id = arguments_of(call), _new_id("fc")
        item = {"type": "function_call", "id": id, "call_id": call.id, "name": call.name}
        place = {"item_id": id, "output_index": len(self._items)}
        yield self._of_item("added", item | {"arguments": "", "status": "in_progress"})
        yield self._event("function_call_arguments.delta", delta=arguments, **place)
        yield self._event(
            "function_call_arguments.done", name=call.name, arguments=arguments, **place
        )
        yield self._finish(item | {"arguments": arguments, "status": "completed"})

    def _item(self, status: Status, content: list[dict[str, Any]]) -> dict[str, Any]:
        item = {"id": self._id, "status": status, "content": content}
        if self._kind == "output_text":
            return {"type": "message", "role": "assistant", **item}
        return {"type": "reasoning", "summary": [], **item}

    def _finish(self, item: dict[str, Any]) -> NamedEvent:
        event = self._of_item("done", item)
        self._items.append(item)
        return event

    def _of_item(self, step: str, item: dict[str, Any]) -> NamedEvent:
        return self._event(f"output_item.{step}", output_index=len(self._items), item=item)

    def _of_part(self, kind: str, /, **fields: Any) -> NamedEvent:
        place = {"item_id": self._id, "output_index": len(self._items), "content_index": 0}
        return self._event(kind, **place, **fields)

    def _event(self, kind: str, /, **fields: Any) -> NamedEvent:
        heading = {"type": f"response.{kind}", "sequence_number": next(self._numbers)}
        return NamedEvent.model_validate(heading | fields)

    def _usage(self, result: kvfork.Generation) -> ResponseUsage:
        read, cached, written = result.prompt_tokens, result.cached_tokens, len(result.token_ids)
        thought = len(self._model.tokenize(result.reasoning, bos=False)) if result.reasoning else 0
        return ResponseUsage(
            input_tokens=read,
            input_tokens_details={"cached_tokens": cached, "cache_write_tokens": read - cached},
            output_tokens=written,
            output_tokens_details={"reasoning_tokens": min(thought, written)},
            total_tokens=read + written,
        )


def _echo(body: ResponseRequest) -> dict[str, Any]:
    """Refuses now what could not be written after the work."""
    for name in _ECHOED:
        try:
            body.model_dump_json(include={name})
        except PydanticSerializationError:
            raise Refusal(f"{name} has a lone surrogate, or is nested too deeply", name) from None
    return body.model_dump(include=set(_ECHOED), by_alias=True)


def _part(kind: _Kind, text: str) -> dict[str, Any]:
    part = {"type": kind, "text": text}
    return {**part, "annotations": [], "logprobs": []} if kind == "output_text" else part


def _no_logprobs(kind: _Kind) -> dict[str, list[object]]:
    return {"logprobs": []} if kind == "output_text" else {}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
