"""How each family writes a thought, and a call of a tool.

A field that is a tuple lists what a model may write there. The first is what its template writes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, TypeVar

Notation: TypeAlias = Literal["json", "xml", "python", "gemma"]

CALL_ID = "\0"
"""Stands for an id that the model makes up."""
ID_PATTERN = "[0-9A-Za-z]{9}"


@dataclass(frozen=True)
class ThoughtFormat:
    sign: str
    """What a template or a tokenizer has, if its model writes this format."""
    opening: str
    closing: str
    gap: str = ""
    """Newlines that part the thought from the answer."""
    answer_openings: tuple[str, ...] = ()
    """Where the answer is a message of its own, which `closing` ends too."""


@dataclass(frozen=True)
class CallFormat:
    """A reply's calls are: opening, lead, call, separator, call, ..., closing.

    Each call is: before_name, its name, after_name, its arguments, after_arguments.
    """

    sign: str
    openings: tuple[str, ...]
    after_name: tuple[str, ...]
    lead: tuple[str, ...] = ("",)
    before_name: str = ""
    notation: Notation = "json"
    after_arguments: tuple[str, ...] = ("",)
    separator: str | None = None
    """None if a reply has one call at most."""
    closing: str = ""
    ending: str = ""
    """What some models write between their last call and their end token."""
    follows_text: bool = True
    keeps_text_as_thought: bool = False
    """The template has no other place for what was said before a call."""
    tools_in_system_message: bool = False
    """The template takes the tools from that message's key, as JSON."""
    result_role: str = "tool"

    @property
    def has_ids(self) -> bool:
        return CALL_ID in "".join([*self.after_name, *self.after_arguments])


# In gpt-oss's format, a reply names its channel first.
OPEN_REPLY = "<|start|>assistant"
CHANNELS = ThoughtFormat(
    "<|channel|>",
    "<|channel|>analysis<|message|>",
    f"<|end|>{OPEN_REPLY}",
    answer_openings=(
        "<|channel|>final<|message|>",
        "<|channel|>final <|constrain|>json<|message|>",
        "<|channel|>commentary<|message|>",
    ),
)

THOUGHT_FORMATS = [
    CHANNELS,
    ThoughtFormat("<channel|>", "<|channel>thought", "<channel|>"),
    ThoughtFormat("[THINK]", "[THINK]", "[/THINK]"),
    ThoughtFormat("<think>", "<think>", "</think>", gap="\n\n"),
    ThoughtFormat("</think>", "<think>", "</think>", gap="\n\n"),
]

_HERMES = CallFormat(
    "<tool_call>",
    ("<tool_call>",),
    before_name='\n{"name": "',
    after_name=('", "arguments": ',),
    after_arguments=("}\n</tool_call>",),
    separator="\n<tool_call>",
    ending="\n",
)
GENERIC = replace(_HERMES, separator=None)
"""For a model that has no format of its own, and so has not learned when to stop calling."""

_JSON_LIST = replace(
    _HERMES,
    lead=("[",),
    before_name='{"name": "',
    after_arguments=("}",),
    separator=", ",
    ending="",
)
_MISTRAL = CallFormat("[ARGS]", ("[TOOL_CALLS]",), ("[ARGS]",), separator="[TOOL_CALLS]")

# Where one family's template has another's sign too, it comes first.
CALL_FORMATS = {
    "gpt-oss": CallFormat(
        "<|channel|>",
        (" to=functions.", "<|channel|>commentary to=functions."),
        after_name=(
            "<|channel|>commentary json<|message|>",
            "<|channel|>commentary <|constrain|>json<|message|>",
            " <|constrain|>json<|message|>",
        ),
        follows_text=False,
        keeps_text_as_thought=True,
    ),
    "Gemma 4": CallFormat(
        "<|tool_call>",
        ("<|tool_call>",),
        before_name="call:",
        after_name=("{",),
        notation="gemma",
        after_arguments=("}<tool_call|>",),
        separator="<|tool_call>",
        ending="<|tool_response>",
        keeps_text_as_thought=True,
    ),
    "Qwen3.5": replace(
        _HERMES,
        sign="<parameter=",
        before_name="\n<function=",
        after_name=(">\n",),
        notation="xml",
        after_arguments=("</function>\n</tool_call>",),
    ),
    "Hermes": _HERMES,
    "Nemotron Nano 2": replace(
        _JSON_LIST, sign="<TOOLCALL>", openings=("<TOOLCALL>",), closing="]</TOOLCALL>"
    ),
    "Mistral Small 3.2": replace(
        _MISTRAL, sign="[CALL_ID]", after_name=(f"[CALL_ID]{CALL_ID}[ARGS]",)
    ),
    "Ministral 3": _MISTRAL,
    "Mistral": replace(
        _JSON_LIST,
        sign="[TOOL_CALLS]",
        openings=("[TOOL_CALLS]",),
        lead=("[", " ["),
        after_arguments=(f', "id": "{CALL_ID}"}}', "}"),
        closing="]",
    ),
    "LFM2": CallFormat(
        "<|tool_call_start|>",
        ("<|tool_call_start|>",),
        lead=("[",),
        after_name=("(",),
        notation="python",
        after_arguments=(")",),
        separator=", ",
        closing="]<|tool_call_end|>",
    ),
    "OLMo 3": CallFormat(
        "<function_calls>",
        ("<function_calls>",),
        after_name=("(",),
        notation="python",
        after_arguments=(")",),
        separator="\n",
        closing="</function_calls>",
    ),
    "Phi-4-mini": replace(
        _JSON_LIST,
        sign="<|/tool|>",
        openings=("<|tool_call|>",),
        closing="]<|/tool_call|>",
        tools_in_system_message=True,
        result_role="tool_response",
    ),
    "Granite 3": replace(
        _JSON_LIST, sign="<|tool_call|>", openings=("<|tool_call|>",), closing="]"
    ),
    "Llama 3": CallFormat(
        "Environment: ipython",
        tuple(
            f'{tag}{{{kind}"name": "'
            for tag in ("", "<|python_tag|>")
            for kind in ("", '"type": "function", ')
        ),
        after_name=('", "parameters": ',),
        after_arguments=("}",),
        follows_text=False,
    ),
}

F = TypeVar("F", ThoughtFormat, CallFormat)


def find(formats: Sequence[F], template: str, is_marker: Callable[[str], bool]) -> F | None:
    """By the template, or else by the tokenizer: some templates show none of a reply's markers."""
    in_template = (each for each in formats if each.sign in template)
    return next(in_template, None) or next((f for f in formats if is_marker(f.sign)), None)
