"""Renders a conversation with the model's chat template."""

import re
from bisect import bisect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from kvfork._input.arguments import as_flag, as_string, check_data, check_size, is_list, refuse
from kvfork._input.limits import MAX_MESSAGES
from kvfork._report.warnings import warn_caller
from kvfork._text.files import TokenizerFiles
from kvfork._text.markers import Spellings
from kvfork._text.pieces import Special
from kvfork._text.reply_formats import (
    CALL_FORMATS,
    CHANNELS,
    GENERIC,
    OPEN_REPLY,
    THOUGHT_FORMATS,
    CallFormat,
    ThoughtFormat,
    find,
)
from kvfork._text.tokenizer import Tokenizer
from kvfork._text.tool_turns import REASONING_KEYS, ToolTurns, text_of
from kvfork._text.tool_turns import Message as Message
from kvfork._text.tools import Tool, Tools, as_calls
from kvfork.errors import InputError

# Shows where a template puts a text. It is a lone surrogate, which no caller's string may hold.
_TRACER = "\ud801"
_OPEN_THOUGHT = re.compile(r"<think>\s*\Z")
_ANSWER_CHANNEL = CHANNELS.answer_openings[0]
_NO_ANALYSIS = CHANNELS.opening + CHANNELS.closing
_MEDIA = re.compile(r"image|audio|video")
_ROLES = ("system", "user", "assistant")


class ChatTemplate:
    """Its output is for `Tokenizer.markers`: only the template's own markers are unescaped."""

    def __init__(self, files: TokenizerFiles, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._named_tokens = files.named_tokens()
        self._sources = files.chat_templates if tokenizer.available else {}
        self._tool_turns: dict[tuple[str, bool], ToolTurns] = {}

    @property
    def available(self) -> bool:
        return bool(self._sources.get("default"))

    @cached_property
    def thought_format(self) -> ThoughtFormat | None:
        source = self._tokenizer.files.template_text
        return find(THOUGHT_FORMATS, source, self._is_marker) if self.available else None

    def call_format(self, arguments: Mapping[str, Any]) -> CallFormat:
        """That of a chat with tools."""
        return self._turns(arguments, with_tools=True).format if self.available else GENERIC

    def render(self, messages: Any, arguments: dict[str, Any], tools: Tools | None = None) -> str:
        """A caller's conversation, up to where the model writes."""
        if not is_list(messages) or not (listed := list(messages)):
            refuse("a conversation", messages, 'a list such as [{"role": "user", "content": "Hi"}]')
        check_data("the conversation", listed)
        checked = [_as_message(f"message {i}", message) for i, message in enumerate(listed)]
        escaped = [self._escaped_message(message, bool(tools)) for message in checked]
        self._check(escaped)
        if tools and arguments.get("tools"):
            raise InputError("tools is given, and template_args has tools too; drop the latter")
        if tools or any("tool_calls" in message for message in escaped):
            turns = self._turns(arguments, with_tools=bool(tools))
            shown = _escaped(self._tokenizer.markers, "tools", tools.listed) if tools else None
            escaped = turns.fit(escaped, shown)
            if tools and turns.lists_tools:
                arguments = arguments | {"tools": tools.listed}
        escaped = self._with_system_kept(self._with_readable_parts(escaped, arguments), arguments)
        if arguments.get("continue_final_message"):
            return self._render_unfinished(escaped, arguments)
        return self.render_escaped(escaped, arguments)

    def render_escaped(self, messages: list[Message], arguments: dict[str, Any]) -> str:
        self._check(messages)
        from kvfork._text.template import render

        variables: dict[str, Any] = {
            "add_generation_prompt": True,
            "tools": None,
            "documents": None,
        }
        variables |= self._named_tokens
        variables |= _escaped(self._tokenizer.markers, "template_args", arguments)
        variables["messages"] = messages
        rendered = render(source := self._source(arguments), variables)
        if arguments.get("enable_thinking") is not False:
            return rendered
        # Some templates have no switch, and open a thought whatever they are told.
        if _OPEN_THOUGHT.search(rendered[-64:]):
            return f"{rendered.rstrip()}\n\n</think>\n\n"
        if rendered.endswith(OPEN_REPLY) and _ANSWER_CHANNEL in source:
            # A call has a channel of its own.
            return rendered + (_NO_ANALYSIS if arguments.get("tools") else _ANSWER_CHANNEL)
        return rendered

    def arguments(self, template_args: object, *, continues: bool = False) -> dict[str, Any]:
        """A caller's variables, checked."""
        template_args = {} if template_args is None else template_args
        if not isinstance(template_args, Mapping) or not all(
            isinstance(name, str) for name in template_args
        ):
            refuse("template_args", template_args, "a dict of the chat template's variables")
        arguments = dict(template_args)
        if "messages" in arguments:
            warn_caller('template_args has "messages", which is ignored: the call itself sets it')
            del arguments["messages"]
        check_data("template_args", arguments)
        if as_flag("continue_final_message", continues):
            arguments["continue_final_message"] = True
        continues = as_flag(
            "continue_final_message", arguments.get("continue_final_message", False)
        )
        if continues and arguments.setdefault("add_generation_prompt", False):
            raise InputError(
                "continue_final_message goes on with the last message, and add_generation_prompt "
                "opens a new one; drop one of them"
            )
        for name in ("tools", "documents") if self.available else ():
            if arguments.get(name) and name not in self._source(arguments):
                warn_caller(
                    f"this model's chat template has no place for {name}, so the model will not "
                    "see them; put them in a message"
                )
        return arguments

    def _turns(self, arguments: Mapping[str, Any], *, with_tools: bool) -> ToolTurns:
        source = self._source({**arguments, "tools": []} if with_tools else arguments)

        def render(messages: list[Message], tools: list[Tool] | None) -> str:
            name = next(name for name, each in self._sources.items() if each == source)
            return self.render_escaped(messages, {"chat_template": name, "tools": tools})

        if (key := (source, with_tools)) not in self._tool_turns:
            known = find(list(CALL_FORMATS.values()), source, self._is_marker)
            self._tool_turns[key] = ToolTurns.probe(known, render, with_tools=with_tools)
        return self._tool_turns[key]

    def _is_marker(self, spelling: str) -> bool:
        return self._tokenizer.special_id(Special(spelling)) is not None

    @cached_property
    def _all_but_thoughts(self) -> Spellings:
        thought = self.thought_format
        kept = thought.opening + thought.closing if thought and not thought.answer_openings else ""
        return Spellings(s for s in self._tokenizer.marker_spellings.values() if s not in kept)

    def _escaped_message(self, message: Message, with_tools: bool) -> Message:
        """The model wrote the content of its own turns, where only a turn's markers are text.

        So are those of a thought or a call, where these come apart from the content.
        """
        in_content = markers = self._tokenizer.markers
        if message["role"] == "assistant" and "reasoning_content" not in message:
            has_calls = with_tools or "tool_calls" in message
            in_content = self._all_but_thoughts if has_calls else self._tokenizer.turn_markers
        return {
            _escaped(markers, "a message", key): _escaped(
                in_content if key == "content" else markers, "a message", value
            )
            for key, value in message.items()
        }

    def _check(self, messages: list[Message]) -> None:
        if not self.available:
            raise InputError("this model has no chat template; use generate, or an Instruct model")
        check_size("the conversation", len(messages), MAX_MESSAGES, "messages", "leave some out")

    def _source(self, arguments: Mapping[str, Any]) -> str:
        with_tools = arguments.get("tools") is not None and "tool_use" in self._sources
        name = arguments.get("chat_template") or ("tool_use" if with_tools else "default")
        if not isinstance(name, str) or name not in self._sources:
            known = ", ".join(self._sources)
            refuse("chat_template", name, f"the name of one of the model's templates: {known}")
        return self._sources[name]

    def _with_readable_parts(
        self, messages: list[Message], arguments: dict[str, Any]
    ) -> list[Message]:
        """Glues a role's parts into one string, unless the template reads parts."""

        def kind(message: Message) -> str | None:
            if not isinstance(message.get("content"), list):
                return None
            return message["role"] if message["role"] in _ROLES else "other"

        def prints_parts(of_kind: str) -> bool:
            traced = [_traced(m) if kind(m) == of_kind else _glued(m) for m in messages]
            return self._prints_tracer(traced, arguments)

        read = {found for found in set(map(kind, messages)) if found and prints_parts(found)}
        return [m if kind(m) in read and m["content"] else _glued(m) for m in messages]

    def _with_system_kept(
        self, messages: list[Message], arguments: dict[str, Any]
    ) -> list[Message]:
        """Moves each system message that the template would drop into a turn of the user's."""
        told = {i for i, m in enumerate(messages) if m["role"] == "system" and text_of(m)}
        if not told:
            return messages
        traced = [_traced(m, f"{i};") if i in told else m for i, m in enumerate(messages)]
        shown = re.findall(rf"{_TRACER}(\d+);", self.render_escaped(traced, arguments))
        users = [i for i, m in enumerate(messages) if m["role"] == "user"]
        kept = list(messages)
        for lost in sorted(told - set(map(int, shown)), reverse=True):
            if not users:
                kept[lost] = {**kept[lost], "role": "user"}
                continue
            turn = users[min(bisect(users, lost), len(users) - 1)]
            # Mistral Nemo's prints it in the user's last turn, but only if no message follows.
            if lost == 0 and self._prints_tracer(
                [traced[0], *messages[1 : users[-1] + 1]], arguments
            ):
                turn = users[-1]
            text = f"{text_of(messages[lost])}\n\n{text_of(kept[turn])}"
            kept[turn] = {**kept[turn], "content": text}
        return kept

    def _prints_tracer(self, messages: list[Message], arguments: dict[str, Any]) -> bool:
        try:
            return _TRACER in self.render_escaped(messages, arguments)
        except InputError:
            return False

    def _render_unfinished(self, messages: list[Message], arguments: dict[str, Any]) -> str:
        *earlier, last = messages
        end = f"{_TRACER} "  # The space shows whether the template trims.
        if isinstance(content := last.get("content"), list):
            content = [*content[:-1], {**content[-1], "text": content[-1]["text"] + end}]
        elif isinstance(content, str):
            content += end
        rendered = self.render_escaped([*earlier, {**last, "content": content}], arguments)
        begun, found, rest = rendered.rpartition(_TRACER)
        if not found:
            raise InputError(
                "continue_final_message is set, but the chat template prints no text of the last "
                "message to go on from; leave it out"
            )
        begun = begun.replace(end, "").replace(_TRACER, "")
        return begun if rest.startswith(" ") else begun.rstrip()


def begun_reply(messages: Any) -> str:
    """Of a sound conversation: the content of its last message, if that may open a thought."""
    if not isinstance(messages, Sequence):  # An iterator, which rendering has used up.
        return ""
    last = _as_message("the last message", messages[-1])
    return text_of(last) if last["role"] == "assistant" and "reasoning_content" not in last else ""


def with_thinking(arguments: dict[str, Any], thinking: bool | None) -> dict[str, Any]:
    """The caller's own `enable_thinking` wins. None leaves it to the template."""
    if thinking is None:
        return arguments
    arguments = {"enable_thinking": as_flag("thinking", thinking)} | arguments
    # Granite 3's templates have another name for it.
    return {"thinking": True} | arguments if arguments["enable_thinking"] else arguments


def _escaped(spellings: Spellings, name: str, value: Any) -> Any:
    if isinstance(value, str):
        return spellings.escape(as_string(name, value))
    if isinstance(value, Mapping):
        return {
            _escaped(spellings, name, key): _escaped(spellings, name, item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_escaped(spellings, name, item) for item in value]
    return value


def _glued(message: Message) -> Message:
    if not isinstance(message.get("content"), list):
        return message
    return {**message, "content": text_of(message)}


def _traced(message: Message, label: str = "") -> Message:
    content, mark = message["content"], _TRACER + label
    end = [{"type": "text", "text": mark}] if isinstance(content, list) else mark
    return {**message, "content": content + end}


def _as_message(name: str, given: object) -> Message:
    """As transformers hands it to a template: with no None, and its reasoning under two names."""
    if not isinstance(given, Mapping) or not isinstance(given.get("role"), str):
        refuse(name, given, 'a dict with a "role" and a "content"')
    message = {key: value for key, value in given.items() if value is not None}
    if reasoning := [message[key] for key in REASONING_KEYS if key in message]:
        message = {"thinking": reasoning[0], **message, "reasoning_content": reasoning[0]}
    if calls := as_calls(name, message.pop("tool_calls", [])):
        message |= {"content": message.get("content", ""), "tool_calls": calls}
    if isinstance(content := message.get("content"), list):
        message["content"] = content = [_without_media(name, part) for part in content]
    in_parts = isinstance(content, list) and all(map(_is_text_part, content))
    is_data = isinstance(content, Mapping) and message["role"] not in _ROLES  # A tool's result.
    if not (isinstance(content, str) or in_parts or is_data):
        refuse(f"the content of {name}", content, 'a string, or {"type": "text"} parts')
    return message


def _without_media(name: str, part: object) -> object:
    """Templates know an image by a part's type, or by a key, even one whose value is None."""
    if not isinstance(part, Mapping):
        return part
    given = {key: value for key, value in part.items() if value is not None}
    if media := _MEDIA.search(str([given.get("type"), *given])):
        raise InputError(
            f"the content of {name} has a part that is {media[0]} data, but only text is "
            "supported; leave it out"
        )
    return given


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)
