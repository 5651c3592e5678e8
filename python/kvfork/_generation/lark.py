"""Writes a grammar in llguidance's dialect of Lark."""

import json
import re
from collections.abc import Iterable

from kvfork._input.arguments import check_size
from kvfork._input.limits import MAX_GRAMMAR_CHARACTERS
from kvfork._text.pieces import Special
from kvfork._text.reply_formats import CALL_ID, ID_PATTERN
from kvfork._text.tokenizer import Tokenizer

ANY_TEXT = "(?s:.*)"
_MOST_COPIES = 16  # Each parameter that is JSON has its own copy of its tool's definitions.


class Lark:
    """Each method gives an expression.

    llguidance's lexer is greedy and never goes back, so no choice may be the start of another
    that could be left two bytes later.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._rules: dict[tuple[str, str], str] = {}
        self._others: dict[str, str] = {}
        self._size = 0  # Of those.

    def rule(self, body: str, options: str = "") -> str:
        return self._rules.setdefault((body, options), f"rule{len(self._rules)}")

    def lexeme(self, body: str) -> str:
        return self._rules.setdefault((body, ""), f"LEXEME{len(self._rules)}")

    def include(self, compiled: str) -> str:
        """A whole grammar, as `LLMatcher.grammar_from_...` gives it."""
        self._size += 0 if compiled in self._others else len(compiled)
        most = _MOST_COPIES * MAX_GRAMMAR_CHARACTERS
        check_size("the grammar of tools", self._size, most, "characters", "give fewer $defs")
        return "@" + self._others.setdefault(compiled, f"part{len(self._others)}")

    def marked(self, *choices: str) -> str:
        """A format's own text, in which the markers that the tokenizer has are its tokens."""
        return either(
            " ".join(
                f"<[{self._tokenizer.special_id(piece)}]>"
                if isinstance(piece, Special)
                else f" /{ID_PATTERN}/ ".join(map(literal, str(piece).split(CALL_ID)))
                for piece in self._tokenizer.markers.split(choice)
            )
            for choice in choices
        )

    def first_token(self, marker: str) -> int | None:
        """None if it starts with plain text."""
        return self._tokenizer.special_id(self._tokenizer.markers.split(marker)[0])

    def through(self, marker: str, text: str, condition: str = "") -> str:
        """`text`, up to the first `marker`. If that is plain text too, the two are one lexeme."""
        if self.first_token(marker) is not None:
            return f"{text} {self.marked(marker)}"
        start = str(self._tokenizer.markers.split(marker)[0])
        lexeme = self.rule(self.lexeme(f"/{ANY_TEXT}{escaped(start)}/{condition}"), "[lazy]")
        return f"{lexeme} {self.marked(marker[len(start) :])}"

    def compiled(self, start: str) -> str:
        rules = (f"{name}{options}: {body}" for (body, options), name in self._rules.items())
        own = {"lark_grammar": "\n".join([f"start: {start}", *rules])}
        others = (json.loads(g)["grammars"][0] | {"name": n} for g, n in self._others.items())
        return json.dumps({"grammars": [own, *others]})


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f") if text else ""


def either(choices: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(choices))
    given = " | ".join(filter(None, distinct))
    return f"({given}){'?' * ('' in distinct)}" if given else ""


def escaped(text: str) -> str:
    """For a regex."""
    return re.sub(r"\W", lambda found: rf"\x{{{ord(found[0]):x}}}", text)
