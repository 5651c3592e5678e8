"""Judges whether a document answers a question at all.

A small model seldom admits that it does not, and says yes if it is asked. So this weighs what the
model cannot hide. The weights were fitted on SmolLM2-360M and OLMo 2 1B.
"""

import re
from collections.abc import Mapping

from kvfork import _native
from kvfork._document.excerpt import Excerpt
from kvfork._document.questions import Questions
from kvfork._input.rows import Rows
from kvfork._report.progress import Progress
from kvfork._runtime.work import Work
from kvfork._scoring.requests import score_rows
from kvfork._text.values import long_numbers_in
from kvfork.errors import Error
from kvfork.results import Generation

_NOT = r"(?:not|n't) (?:\w+ly )?"
# In an answer's first sentence.
_DECLINES = re.compile(
    rf"[^.\n]*(?:{_NOT}(?:mention|provided in|specif|stated)|no (?:information|mention)"
    rf"|(?:document|text|passage|question)[^.\n]{{0,20}}{_NOT}(?:provide|say|state))"
)

# In nats, like the gain in the question's log-probability that the document brings.
_MOST_GAIN = 10
_SURENESS_WEIGHT = 20  # Of the answer's mean log-probability.
_INVENTED_NUMBER = -12
_LEAST_EVIDENCE = -8


def are_answered(
    questions: Questions, drafts: Mapping[int, Generation], progress: Progress
) -> Work[dict[int, bool | Error]]:
    """For each row that has the model's own answer in `drafts`."""
    numbers, rows = list(drafts), Rows.of_part(len(drafts))

    def plan(index: int) -> list[list[_native.ScoreRequest]]:
        excerpt = questions.excerpt(numbers[index])
        both = excerpt, Excerpt.of_stand_in(questions.engine, excerpt.document)
        return [questions.scoring(numbers[index], each) for each in both]

    scored = yield from score_rows(questions.engine, rows, rows.try_map(plan), progress)
    return {
        row: scores
        if isinstance(scores, Error)
        else _is_answered(questions, row, drafts[row], scores[0].total() - scores[1].total())
        for row, scores in zip(numbers, scored, strict=True)
    }


def _is_answered(questions: Questions, row: int, draft: Generation, gain: float) -> bool:
    evidence = max(-_MOST_GAIN, min(gain, _MOST_GAIN))
    evidence += _SURENESS_WEIGHT * sum(draft.logprobs) / len(draft.logprobs)
    if isinstance(text := questions.excerpt(row).alone.text, str):
        known = long_numbers_in(f"{text} {questions.words(row)}")
        evidence += _INVENTED_NUMBER * bool(long_numbers_in(draft.text) - known)
    return evidence >= _LEAST_EVIDENCE and not _DECLINES.match(draft.text.lstrip())
