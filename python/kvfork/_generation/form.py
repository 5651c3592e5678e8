"""How a row's output becomes the text of a typed answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from kvfork._generation.grammar import Grammar

_BEFORE_A_CHOICE = " (?:|[$£€¥₹])"
_MOST_BYTES_AROUND = len(" €.".encode())


@dataclass(frozen=True)
class Form:
    grammar: Grammar
    """What the row writes, in place of the grammar that its settings have."""
    meanings: Mapping[str, str] | None = None
    """For a choice: what each spelling stands for. The text then comes whole, at the end."""
    before: str = ""
    after: str = ""

    @classmethod
    def of_choice(cls, meanings: Mapping[str, str]) -> "Form":
        """A model chooses more surely if it may write a currency's sign and a full stop."""
        spellings = "|".join(map(re.escape, sorted(meanings, reverse=True)))
        return cls(Grammar("regex", rf"{_BEFORE_A_CHOICE}({spellings})\.?"), meanings)

    def most_tokens(self, asked: int) -> int:
        """A choice is never cut, though its spelling may take more tokens than its JSON would."""
        if self.meanings is None or not asked:
            return asked
        return max(len(spelling.encode()) for spelling in self.meanings) + _MOST_BYTES_AROUND

    def meaning(self, output: str) -> str:
        """Of an output that is complete."""
        found = re.fullmatch(self.grammar.source, output)
        assert found
        assert self.meanings
        return self.meanings[found[1]]
