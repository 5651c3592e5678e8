"""The manual's examples, for the tests that run them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[3]
README = "../README.md"


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


def commands(page, program):
    """The arguments of each line that starts with `program` in the page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    found = [
        shlex.split(each, comments=True)[1:] for each in lines if each.startswith(f"{program} ")
    ]
    assert found
    return found


def replaced(example, replacements):
    """A text with each key replaced by its value. Each must occur, or the test has gone stale."""
    for real, stand_in in replacements.items():
        assert real in example
        example = example.replace(real, str(stand_in))
    return example
