"""Typed answers. The model drafts one in its own words, and then gives the value as a fork.

Held to a grammar from its first token, a model must give the value before it has found it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from kvfork._document.evidence import are_answered
from kvfork._document.forms import Value
from kvfork._document.questions import Questions
from kvfork._generation.call import Call
from kvfork._generation.form import Form
from kvfork._generation.grammar import Grammar
from kvfork._input.rows import Rows
from kvfork._prefix.prompts import Prompt
from kvfork._report.progress import Progress
from kvfork._runtime.work import Work
from kvfork.errors import Error
from kvfork.results import Generation

_DRAFT_TOKENS = 64
_DRAFT_TOKENS_OF_A_STRUCTURE = 256
_VALUE_TOKENS = 32  # A draft that leaves less of the context is dropped.


class Drafted(NamedTuple):
    prompt: Prompt
    form: Form
    draft: str | None
    """None if the document does not answer the question."""


def draft_answers(
    questions: Questions, schemas: Mapping[int, Grammar], progress: Progress
) -> Work[dict[int, Drafted | Error]]:
    """By row. One that has no room for a draft gets none, and answers at once."""
    if not schemas:
        return {}
    engine = questions.engine
    distinct = {schema: Value(engine.vocabulary, schema) for schema in set(schemas.values())}
    asked = questions.rows.try_map(questions.checked_prompt)  # A bad row fails before any work.
    prompts = {row: prompt for row in schemas if isinstance(prompt := asked[row], Prompt)}
    values = {row: distinct[schemas[row]] for row in prompts}
    drafts = yield from _draft(questions, prompts, values, progress)
    nullable = {
        row: d
        for row, d in drafts.items()
        if values[row].is_nullable and d.token_ids and not d.error
    }
    answered = yield from are_answered(questions, nullable, progress)

    found: dict[int, Drafted | Error] = {}
    for row, draft in drafts.items():
        if isinstance(verdict := draft.error or answered.get(row, True), Error):
            found[row] = verdict
        elif not verdict:
            found[row] = Drafted(prompts[row], values[row].null(), None)
        else:
            lead_in, form = values[row].form_after(text := draft.text.strip())
            prompt = questions.prompt(row, start=text + lead_in)
            if len(prompt) + _VALUE_TOKENS <= engine.info.context_length:
                found[row] = Drafted(prompt, form, text)
    return found


def _draft(
    questions: Questions, prompts: dict[int, Prompt], values: dict[int, Value], progress: Progress
) -> Work[dict[int, Generation]]:
    rows = list(prompts)
    most = [
        _DRAFT_TOKENS_OF_A_STRUCTURE if "structure" in values[row].types else _DRAFT_TOKENS
        for row in rows
    ]
    settings = {"max_new_tokens": most, "stop": "\nQuestion:", "errors": "return"}
    call = Call(
        questions.engine, Rows.of_part(len(rows)), settings | {"progress": progress}, stream=False
    )
    drafts = yield from call.run(lambda index, _: prompts[rows[index]])
    return dict(zip(rows, drafts, strict=True))
