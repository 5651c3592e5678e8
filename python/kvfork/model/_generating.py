"""The calls of a model that write text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from kvfork._generation.beams import as_beams, beam_search
from kvfork._generation.call import Call
from kvfork._generation.replies import Replies
from kvfork._generation.settings import GenerationSettings, PerRow, RowSettings
from kvfork._input.arguments import as_choice
from kvfork._input.keywords import methods_check_keywords
from kvfork._input.rows import Rows, Texts
from kvfork._prefix.prompts import Bos, Prompt, PromptText
from kvfork._runtime.work import Stream, Work, blocking
from kvfork._text.chat import Message, begun_reply, with_thinking
from kvfork._text.pieces import Special
from kvfork._text.tools import Tool, ToolChoice, Tools, as_tools
from kvfork.model._base import Calls, Prefixes
from kvfork.results import Generation

if TYPE_CHECKING:
    from typing_extensions import Unpack

TemplateArgs: TypeAlias = Mapping[str, Any] | None


class _GenerateOptions(GenerationSettings, total=False):
    prefix: Prefixes
    attention_mask: Texts | None
    truncate: Literal["left"] | None
    bos: Bos
    special_tokens: bool
    num_beams: int | None
    length_penalty: float | None


class _ChatOptions(GenerationSettings, total=False):
    prefix: Prefixes
    template_args: TemplateArgs
    thinking: bool | None
    continue_final_message: bool
    tools: Sequence[Tool] | None
    tool_choice: ToolChoice
    parallel_tool_calls: bool


@methods_check_keywords(GenerationSettings.__annotations__)
class GeneratingCalls(Calls):
    @overload
    def generate(
        self,
        prompts: Texts,
        *,
        n: PerRow[int] = None,
        stream: Literal[True],
        **settings: Unpack[_GenerateOptions],
    ) -> Stream: ...
    @overload
    def generate(self, prompts: str, **settings: Unpack[_GenerateOptions]) -> Generation: ...
    @overload
    def generate(
        self, prompts: list[str] | list[list[int]], **settings: Unpack[_GenerateOptions]
    ) -> list[Generation]: ...
    @overload
    def generate(
        self,
        prompts: Texts,
        *,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[_GenerateOptions],
    ) -> Any: ...
    @blocking
    def generate(
        self,
        prompts: Texts,
        *,
        prefix: Prefixes = None,
        attention_mask: Texts | None = None,
        truncate: Literal["left"] | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
        num_beams: int | None = 1,
        length_penalty: float | None = 1.0,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[GenerationSettings],
    ) -> Work[Any]:
        """Continues one prompt, or each of a list. The prompts may have any lengths.

        With `n`, a prompt's result is a list of samples, or of its best beams. With `stream`, the
        call returns a generator of `Delta`; closing or dropping it cancels the rows.
        """
        as_choice("truncate", truncate, None, "left")
        rows = Rows.of_texts("prompts", prompts).with_options(attention_mask)
        text_of = self._row_texts(rows, prefix, bos, special_tokens, "the prompt")

        def prompt(row: int, own: RowSettings) -> Prompt:
            text = text_of(row)
            if truncate is None:
                return text.encode_whole()
            return text.shortened().encode_to_fit(
                self._engine.info.context_length, own.max_new_tokens
            )

        beams, penalty = as_beams(num_beams, length_penalty, stream)
        if beams > 1:
            return beam_search(self._engine, rows, {**settings, "n": n}, beams, penalty, prompt)
        return Call(self._engine, rows, {**settings, "n": n}, stream=stream).run(prompt)

    @overload
    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        *,
        n: PerRow[int] = None,
        stream: Literal[True],
        **settings: Unpack[_ChatOptions],
    ) -> Stream: ...
    @overload
    def chat(self, messages: Sequence[Message], **settings: Unpack[_ChatOptions]) -> Generation: ...
    @overload
    def chat(
        self, messages: Sequence[Sequence[Message]], **settings: Unpack[_ChatOptions]
    ) -> list[Generation]: ...
    @overload
    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        *,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[_ChatOptions],
    ) -> Any: ...
    @blocking
    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        *,
        prefix: Prefixes = None,
        template_args: TemplateArgs = None,
        thinking: bool | None = None,
        continue_final_message: bool = False,
        tools: Sequence[Tool] | None = None,
        tool_choice: ToolChoice = "auto",
        parallel_tool_calls: bool = True,
        n: PerRow[int] = None,
        stream: bool = False,
        **settings: Unpack[GenerationSettings],
    ) -> Work[Any]:
        """Writes the assistant's next turn in one conversation, or in each of a list."""
        rows = Rows.of_conversations(messages)
        prefixes = rows.spread("prefix", prefix)
        arguments = self._template_arguments(template_args, thinking, continue_final_message)
        new_turn = not arguments.get("continue_final_message")
        offered = as_tools(tools, tool_choice, parallel_tool_calls)
        replies = Replies(
            self._engine,
            arguments,
            offered,
            lambda i: None if new_turn else begun_reply(rows.items[i]),
        )

        def prompt(row: int, _: RowSettings) -> Prompt:
            return self._chat(rows.items[row], prefixes[row], arguments, offered).encode_to_run()

        own = {**settings, "n": n}
        call = Call(self._engine, rows, own, stream=stream, new_turn=new_turn, replies=replies)
        return call.run(prompt)

    def tokenize_chat(
        self,
        messages: Sequence[Message],
        *,
        template_args: TemplateArgs = None,
        thinking: bool | None = None,
        continue_final_message: bool = False,
        tools: Sequence[Tool] | None = None,
    ) -> list[int]:
        """The ids that `chat` gives the model for one conversation."""
        arguments = self._template_arguments(template_args, thinking, continue_final_message)
        return self._chat(messages, None, arguments, as_tools(tools)).tokens.token_ids

    def render_chat(
        self,
        messages: Sequence[Message],
        *,
        template_args: TemplateArgs = None,
        thinking: bool | None = None,
        continue_final_message: bool = False,
        tools: Sequence[Tool] | None = None,
    ) -> str:
        """The same as text, in which a marker that a message spells looks like the template's."""
        arguments = self._template_arguments(template_args, thinking, continue_final_message)
        pieces = self._chat(messages, None, arguments, as_tools(tools)).pieces
        return "".join(p.spelling if isinstance(p, Special) else str(p) for p in pieces)

    def _template_arguments(
        self, template_args: TemplateArgs, thinking: bool | None, continues: bool
    ) -> dict[str, Any]:
        arguments = self._engine.chat_template.arguments(template_args, continues=continues)
        return with_thinking(arguments, thinking)

    def _chat(
        self, messages: object, prefix: object, arguments: dict[str, Any], tools: Tools | None
    ) -> PromptText:
        rendered = self._engine.chat_template.render(messages, arguments, tools)
        return self._text(rendered, prefix, bos=False, special_tokens=True)
