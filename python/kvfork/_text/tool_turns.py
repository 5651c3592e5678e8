"""Fits tools, calls and results to a chat template, and writes out those that it would drop."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeAlias

from kvfork._text.notations import to_json, write
from kvfork._text.reply_formats import CALL_ID, GENERIC, ID_PATTERN, CallFormat
from kvfork._text.tools import Tool, call_id
from kvfork.errors import InputError

Message: TypeAlias = Mapping[str, Any]

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")

_PROBE = "kvfork_probe"
_ROLE = "You are a helpful assistant."  # In the place of the template's own system message.
_INSTRUCTIONS = (
    "You can call these tools:\n{tools}\n\n"
    "To call a tool, reply in this form:\n{example}\n\n"
    "If no tool is needed, answer the user directly."
)


@dataclass(frozen=True)
class ToolTurns:
    """What one template prints by itself. All text that comes here is escaped already."""

    format: CallFormat
    lists_tools: bool
    prints_calls: bool
    prints_results: bool
    prints_system: bool

    @classmethod
    def probe(
        cls,
        format: CallFormat | None,
        render: Callable[[list[Message], list[Tool] | None], str],
        *,
        with_tools: bool,
    ) -> "ToolTurns":
        """Calls in an unknown format could not be read, so the model is told the generic one."""

        def prints(messages: list[Message], tools: list[Tool] | None = None) -> bool:
            try:
                return _PROBE in render(messages, tools)
            except InputError:
                return False

        def tool(name: str) -> list[Tool]:
            schema = {"type": "object", "properties": {"a": {"type": "string", "description": ""}}}
            function = {"name": name, "description": "", "parameters": schema}
            return [{"type": "function", "function": function}]

        def turns(name: str, result: str) -> list[Message]:
            call = {"id": "a" * 9, "type": "function", "function": {"name": name, "arguments": {}}}
            answered = {"role": "tool", "tool_call_id": call["id"], "content": result}
            return [ask, {"role": "assistant", "content": "", "tool_calls": [call]}, answered]

        ask = {"role": "user", "content": "?"}
        is_own = format is not None or not with_tools
        prints_calls = is_own and prints(turns(_PROBE, "!"), tool("f") if with_tools else None)
        return cls(
            format or GENERIC,
            lists_tools=format is not None and prints([ask], tool(_PROBE)),
            prints_calls=prints_calls,
            prints_results=prints_calls or (format is not None and prints(turns("f", _PROBE))),
            prints_system=prints([{"role": "system", "content": _PROBE}, ask]),
        )

    def fit(self, messages: list[Message], tools: list[Tool] | None) -> list[Message]:
        if self.format.has_ids:
            messages = list(map(_with_short_ids, messages))
        if self.format.keeps_text_as_thought:
            messages = list(map(_with_text_as_thought, messages))
        is_unknown = self.format is GENERIC and self.prints_calls
        if self.format.separator is None and not is_unknown:
            messages = list(_one_call_a_turn(messages))
        if not self.prints_calls:
            messages = list(map(self._with_calls_as_text, messages))
        if self.prints_results:
            role = self.format.result_role
            messages = [{**m, "role": role} if m["role"] == "tool" else m for m in messages]
        else:
            messages = _with_results_as_text(messages)
        return self._with_tools(messages, tools) if tools and not self.lists_tools else messages

    def _with_calls_as_text(self, message: Message) -> Message:
        if not (calls := message.get("tool_calls")):
            return message
        rest = {key: value for key, value in message.items() if key != "tool_calls"}
        said = text_of(message)
        return {**rest, "content": said + "\n" * bool(said) + self._written(calls)}

    def _written(self, calls: list[Mapping[str, Any]]) -> str:
        form = self.format
        written = (
            (form.before_name + call["function"]["name"])
            + form.after_name[0].replace(CALL_ID, str(call.get("id")))
            + write(form.notation, call["function"]["arguments"])
            + form.after_arguments[0].replace(CALL_ID, str(call.get("id")))
            for call in calls
        )
        return form.openings[0] + form.lead[0] + (form.separator or "").join(written) + form.closing

    def _with_tools(self, messages: list[Message], tools: list[Tool]) -> list[Message]:
        if messages[0]["role"] != "system" and self.prints_system:
            messages = [{"role": "system", "content": _ROLE}, *messages]
        first, *rest = messages
        functions = [tool["function"] for tool in tools]
        if self.format.tools_in_system_message:
            return [{**first, "tools": to_json(functions)}, *rest]
        example = {"name": "tool_name", "arguments": {"parameter": "value"}}
        told = _INSTRUCTIONS.format(
            tools="\n".join(map(to_json, functions)),
            example=self._written([{"id": call_id(0), "function": example}]),
        )
        parts = [text_of(first), told] if first["role"] == "system" else [told, text_of(first)]
        return [{**first, "content": "\n\n".join(filter(None, parts))}, *rest]


def text_of(message: Message) -> str:
    if isinstance(content := message.get("content", ""), list):
        return "".join(part["text"] for part in content)
    return content if isinstance(content, str) else to_json(content)


def _with_short_ids(message: Message) -> Message:
    def short(given: object) -> str:
        fits = isinstance(given, str) and re.fullmatch(ID_PATTERN, given)
        return str(given) if fits else call_id(given)

    if message["role"] == "tool":
        return {**message, "tool_call_id": short(message.get("tool_call_id"))}
    if calls := message.get("tool_calls"):
        return {**message, "tool_calls": [{**call, "id": short(call.get("id"))} for call in calls]}
    return message


def _with_text_as_thought(message: Message) -> Message:
    if not (message.get("tool_calls") and (said := text_of(message))):
        return message
    thought = "\n\n".join(filter(None, [str(message.get("reasoning_content", "")), said]))
    return {**message, "content": ""} | dict.fromkeys(REASONING_KEYS, thought)


def _one_call_a_turn(messages: list[Message]) -> Iterator[Message]:
    """Each is followed by its own result."""
    waiting = messages[::-1]
    while waiting:
        message = waiting.pop()
        if not (calls := message.get("tool_calls")):
            yield message
            continue
        results = []
        while waiting and waiting[-1]["role"] == "tool":
            results.append(waiting.pop())
        places = {str(result.get("tool_call_id")): i for i, result in enumerate(results)}
        # Without ids to go by, they keep their order.
        calls = sorted(calls, key=lambda call: places.get(str(call.get("id")), len(results)))
        for call, result in zip_longest(calls, results):
            if call:
                yield {**message, "tool_calls": [call]}
                message = {"role": message["role"], "content": ""}
            if result:
                yield result


def _with_results_as_text(messages: list[Message]) -> list[Message]:
    """They join the user's next turn, as many templates want roles to alternate."""
    fitted: list[Message] = []
    follows_result = False
    for message in messages:
        if is_result := message["role"] == "tool":
            text = f"<tool_response>\n{text_of(message)}\n</tool_response>"
            message = {"role": "user", "content": text}
        if follows_result and message["role"] == "user":
            message = {**message, "content": f"{fitted.pop()['content']}\n{text_of(message)}"}
        fitted.append(message)
        follows_result = is_result
    return fitted
