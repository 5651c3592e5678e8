"""Markers: the tokens that give a chat its structure, such as `<|im_end|>` or `<think>`.

They are told from text that spells them by where they came from. A caller's text is escaped before
a template sees it, so the spellings that are whole in the output are the template's own.
"""

import re
from collections.abc import Collection, Iterable
from functools import cached_property

from kvfork._text.pieces import Piece, Special, joined

# Breaks a spelling. It is a lone surrogate, which no caller's string may hold.
_ESCAPE = "\udfff"

# A template may build these from parts, as in "<|" + role + "|>", and so never spell them.
_LOOKS_LIKE_ONE = re.compile(
    r"<[|｜].*[|｜]>|[<\[].*(system|user|assistant|tool|turn|think|thought|reason).*[>\]]", re.I
)
_PART_OF_A_REPLY = re.compile(r"think|thought|reason|tool.?call", re.I)
# A quoted string that a template looks for in another.
_SOUGHT = re.compile(
    r"""(?:split|partition|replace|find|index|with|fix)\(\s*["']([^"'\n]+)["']"""
    r"""|["']([^"'\n]+)["']\s+(?:not\s+)?in\b"""
)


def is_marker(spelling: str, templates: str) -> bool:
    """Of an added token that is not marked special. Added words and runs of spaces are not."""
    if not templates or spelling.isspace() or spelling.strip().isalnum():
        return False
    return spelling in templates or bool(_LOOKS_LIKE_ONE.fullmatch(spelling))


def within_replies(markers: Collection[str], templates: str) -> set[str]:
    """Those that a model writes inside its own turn: around its thought, or a call of a tool."""
    sought = {(first or second).replace("/", "") for first, second in _SOUGHT.findall(templates)}
    return {m for m in markers if _PART_OF_A_REPLY.search(m) or m.replace("/", "") in sought}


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
