"""Renders a conversation with the model's chat template."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from kvfork._arguments import as_string, check_data, check_size, is_list, refuse
from kvfork._limits import MAX_MESSAGES
from kvfork._text.files import TokenizerFiles
from kvfork._text.tokenizer import Tokenizer
from kvfork._warnings import warn_caller
from kvfork.errors import InputError

Message: TypeAlias = Mapping[str, Any]


class ChatTemplate:
    """Its output is for `Tokenizer.split`: only the template's own special tokens are unescaped."""

    def __init__(self, files: TokenizerFiles, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._named_tokens = files.named_tokens()
        source = files.chat_template() if tokenizer.available else None
        if isinstance(source, list):
            self._sources = {
                str(e.get("name")): e.get("template") for e in source if isinstance(e, dict)
            }
        else:
            self._sources = {"default": source}

    @property
    def available(self) -> bool:
        return bool(self._sources.get("default"))

    def render(self, messages: Any, template_args: Mapping[str, Any] | None) -> str:
        """A caller's conversation, ready for the assistant's turn."""
        if not is_list(messages) or not (listed := list(messages)):
            refuse("a conversation", messages, 'a list such as [{"role": "user", "content": "Hi"}]')
        check_data("the conversation", listed)
        checked = [_as_message(f"message {i}", message) for i, message in enumerate(listed)]
        arguments = as_template_args(template_args)
        return self.render_escaped(self._escaped("a message", checked), arguments)

    def render_escaped(self, messages: list[Message], template_args: dict[str, Any]) -> str:
        if not self.available:
            raise InputError("this model has no chat template; use generate, or an Instruct model")
        check_size("the conversation", len(messages), MAX_MESSAGES, "messages", "leave some out")
        from kvfork._text.template.dialect import render

        variables: dict[str, Any] = {
            "add_generation_prompt": True,
            "tools": None,
            "documents": None,
        }
        variables |= self._named_tokens
        variables |= self._escaped("template_args", template_args)
        variables["messages"] = messages
        with_tools = variables["tools"] is not None and self._sources.get("tool_use")
        return render(str(with_tools or self._sources["default"]), variables)

    def _escaped(self, name: str, value: Any) -> Any:
        if isinstance(value, str):
            return self._tokenizer.escape(as_string(name, value))
        if isinstance(value, Mapping):
            return {self._escaped(name, k): self._escaped(name, v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._escaped(name, item) for item in value]
        return value


def as_template_args(value: object) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        refuse("template_args", value, "a dict of the chat template's variables")
    arguments = dict(value)
    if "messages" in arguments:
        warn_caller('template_args has "messages", which is ignored: the call itself sets it')
        del arguments["messages"]
    check_data("template_args", arguments)
    return arguments


def _as_message(name: str, message: object) -> Message:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        refuse(name, message, 'a dict with a "role" and a "content"')
    content = message.get("content")
    if isinstance(content, str) or (content is None and message.get("tool_calls")):
        return message
    if not isinstance(content, list) or not all(map(_is_text_part, content)):
        refuse(f"the content of {name}", content, 'a string, or {"type": "text"} parts')
    return {**message, "content": "".join(part["text"] for part in content)}


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)
