"""Typed answers. The model answers in its own words first, and then fills in the form."""

from collections.abc import Mapping
from dataclasses import dataclass

from kvfork._document.layout import stops_of
from kvfork._document.questions import Questions
from kvfork._generation.call import Call
from kvfork._generation.grammar import Grammar
from kvfork._generation.guide import Guide
from kvfork._input.rows import Rows
from kvfork._prefix.prompts import Prompt
from kvfork._report.progress import Progress
from kvfork._runtime.work import Work
from kvfork.errors import Error


@dataclass(frozen=True)
class Form:
    prompt: Prompt
    grammar: Grammar
    draft: str


def forms_for(
    questions: Questions, schemas: Mapping[int, tuple[Grammar, Guide]], progress: Progress
) -> Work[dict[int, Form | Error]]:
    yield from ()
    return {}
