"""Markers: the tokens that give a chat its structure, such as `<|im_end|>` or `<think>`.

They are told from text that spells them by where they came from. A caller's text is escaped before
a template sees it, so the spellings that are whole in the output are the template's own.
"""

import re
from collections.abc import Collection, Iterable
from functools import cached_property

from kvfork._text.files import TokenizerFiles
from kvfork._text.pieces import Piece, Special, joined
from kvfork.errors import Error

# Breaks a spelling. It is a lone surrogate, which no caller's string may hold.
_ESCAPE = "\udfff"

# A template may build these from parts, as in "<|" + role + "|>", for any role.
_LOOKS_LIKE_ONE = re.compile(
    r"<[|｜].*[|｜]>|[<\[].*(system|user|assistant|tool|turn|think|thought|reason).*[>\]]", re.I
)
_PART_OF_A_REPLY = re.compile(r"think|thought|reason|tool.?call", re.I)
# A quoted string that a template looks for in another.
_SOUGHT = re.compile(
    r"""(?:split|partition|replace|find|index|with|fix)\(\s*["']([^"'\n]+)["']"""
    r"""|["']([^"'\n]+)["']\s+(?:not\s+)?in\b"""
)


def unmarked(added: Collection[str], files: TokenizerFiles) -> set[str]:
    """The markers among added tokens that are not special. Words and runs of spaces are none."""
    source = files.template_text
    visible = {spelling for spelling in added if source and not spelling.isspace()}
    plain = {s for s in visible if s in source and not s.strip().isalnum()}
    plain |= {*filter(_LOOKS_LIKE_ONE.fullmatch, visible)}
    plain |= {*files.listed_tokens("chat_control_tokens")} & visible
    return plain | _in_every_turn(visible - plain, files)


def within_replies(markers: Collection[str], files: TokenizerFiles) -> set[str]:
    """Those that a model writes inside its own turn: around its thought, or a call of a tool."""
    source = files.template_text
    literals = {(first or second).replace("/", "") for first, second in _SOUGHT.findall(source)}
    named = {marker for marker in markers if source and _PART_OF_A_REPLY.search(marker)}
    sought = {marker for marker in markers if marker.replace("/", "") in literals} - named
    return named | (sought - _in_every_turn(sought, files))


def _in_every_turn(spellings: set[str], files: TokenizerFiles) -> set[str]:
    """Those that the template writes more often in a longer chat."""
    if not spellings:
        return set()
    from kvfork._text.template import render

    source, variables = files.chat_templates.get("default", ""), files.named_tokens()
    turns = [{"role": role, "content": "?"} for role in ("user", "assistant", "user")]
    try:
        short, long = (render(source, {**variables, "messages": m}) for m in (turns[:1], turns))
    except Error:  # A chat will report it.
        return set()
    return {spelling for spelling in spellings if long.count(spelling) > short.count(spelling)}


class Spellings:
    """Finds a set of tokens in text."""

    def __init__(self, spellings: Iterable[str]) -> None:
        self._longest_first = sorted(spellings, key=len, reverse=True)

    def escape(self, text: str) -> str:
        """Hides them from `split`, and so too the start of one that other text could finish."""
        if not self._longest_first:
            return text
        text = self._first_characters.sub(rf"\g<0>{_ESCAPE}", text)
        end = len(text.rstrip())  # A template may trim.
        near = range(max(end - len(self._longest_first[0]), 0), end)
        if any(text[start:end] in self._beginnings for start in near):
            return f"{text[:end]}{_ESCAPE}{text[end:]}"
        return text

    def split(self, text: str) -> list[Piece]:
        if not self._longest_first:
            return joined([text])
        return joined(
            Special(part) if i % 2 else part.replace(_ESCAPE, "")
            for i, part in enumerate(self._whole.split(text))
        )

    @cached_property
    def _any(self) -> str:
        return "|".join(map(re.escape, self._longest_first))

    @cached_property
    def _whole(self) -> re.Pattern[str]:
        return re.compile(f"({self._any})(?!{_ESCAPE})")

    @cached_property
    def _first_characters(self) -> re.Pattern[str]:
        # The class in front spares most characters a trial of each of what may be thousands.
        firsts = "".join(sorted({re.escape(spelling[0]) for spelling in self._longest_first}))
        return re.compile(f"(?=[{firsts}])(?={self._any}).", re.DOTALL)

    @cached_property
    def _beginnings(self) -> frozenset[str]:
        return frozenset(s[:end] for s in self._longest_first for end in range(1, len(s)))
