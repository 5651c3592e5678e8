"""Tells a sentence that the shell has split, for want of quotes, from several arguments."""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from kvfork._batch.fields import has_unspaced_script
from kvfork.cli.failures import WrongCallError

ADVICE = "put quotes around a text or a name that has spaces"

_ENDS_SENTENCE = re.compile(r"[.?!\u061f\u06d4\u0964\u037e\u3002\uff01\uff1f]\W*$")


def check_questions(questions: Sequence[str], instructions: str | None) -> None:
    """One word can be a question, as "Why?" is, so it is a word's neighbour that tells."""
    if any(_goes_on(first, second) for first, second in pairwise(questions)):
        example = shlex.quote(" ".join(questions)[:200])
        raise WrongCallError(
            f"each word would be a question of its own: put quotes around a question, as in "
            f"{example}; if they are separate questions, end each with ? or a full stop"
        )
    if instructions is not None and _is_loose_word(instructions):
        for word in filter(_is_word, questions):
            if word[0].islower() and not word.endswith("?"):
                raise WrongCallError(
                    f"--instructions is only {instructions!r}, and {word!r} would be a question: "
                    "put quotes around the instructions"
                )


def _goes_on(first: str, second: str) -> bool:
    drops_case = first[:1].isupper() and second[:1].islower()
    return _is_loose_word(first) and (_is_word(second) or drops_case)


def _is_word(text: str) -> bool:
    """In a script without spaces, a whole question has none."""
    return text.isprintable() and " " not in text and bool(text) and not has_unspaced_script(text)


def _is_loose_word(text: str) -> bool:
    """A file's name is another slip, with its own warning."""
    is_file = "." in text and os.path.isfile(text)  # noqa: PTH113
    return _is_word(text) and not _ENDS_SENTENCE.search(text) and not is_file
