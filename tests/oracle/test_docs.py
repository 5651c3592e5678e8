"""Runs the manual's Python examples: each page's blocks in order, as one program.

A block that follows `<!-- not run: the reason -->` is left out. A page starts in an empty folder,
but for a copy of examples/ and a few rows in the place of each data set.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest
from data_sets import write_data_sets
from huggingface_hub.constants import HF_HOME
from manual import ROOT

_BLOCK = re.compile(
    r"(?P<not_run><!-- not run: \S[^\n]*-->\s*)?^ *```python\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


def program_of(page):
    """The page's code on its own line numbers, so that a traceback points into the page."""
    program = ""
    for block in _BLOCK.finditer(page):
        if not block["not_run"]:
            program += "\n" * (page.count("\n", 0, block.start("code")) - program.count("\n"))
            program += textwrap.dedent(block["code"])
    return program


PROGRAMS = {
    str(path.relative_to(ROOT)): program
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (program := program_of(path.read_text(encoding="utf-8")))
}


def test_blocks_are_found_on_their_lines_unless_marked():
    page = "A\n```python\na\n```\n<!-- not run: gated -->\n\n```python\nb\n```\n"
    page += "```sh\nc\n```\n- D\n  ```python\n  d\n  ```\n"
    lines = enumerate(program_of(page).splitlines(), start=1)
    assert [(number, line) for number, line in lines if line] == [(3, "a"), (15, "d")]


@pytest.mark.parametrize("page", PROGRAMS)
def test_the_examples_run(page, tmp_path):
    script, folder = tmp_path / "page.py", tmp_path / "folder"
    script.write_text(PROGRAMS[page], encoding="utf-8")
    shutil.copytree(ROOT / "examples", folder / "examples")
    # Out of the user's own store, but with the models that are already downloaded.
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HF_HOME": HF_HOME}
    environment |= write_data_sets(folder)
    assert subprocess.run([sys.executable, script], cwd=folder, env=environment).returncode == 0
