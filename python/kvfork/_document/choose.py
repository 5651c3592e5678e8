"""One call of `Document.choose`: each option is scored where the answer would start."""

import math
from typing import Any

from kvfork import _native
from kvfork._document.layout import Layout
from kvfork._document.questions import Questions
from kvfork._input.arguments import is_list, plain, refuse
from kvfork._input.rows import Rows, as_text
from kvfork._prefix.context import EncodedContext
from kvfork._report.progress import Progress
from kvfork._runtime.work import Work
from kvfork._scoring.overlaps import Overlap, overlaps_of
from kvfork._scoring.requests import TokenScores, requests_for, score_rows
from kvfork._text.pieces import joined
from kvfork.errors import Error, InputError
from kvfork.results import Choice


def choose(
    questions: Questions, layout: Layout, options: object, progress: Progress
) -> Work[Choice | list[Choice]]:
    engine, rows = questions.engine, questions.rows
    listed = _options_by_row(rows, options)
    gap = layout.without_thought().gap_before_answers()
    checked: dict[int, list[str | list[int]]] = {}
    overlaps: dict[int, list[Overlap]] = {}

    def plan(row: int) -> list[list[_native.ScoreRequest]]:
        # The question keeps its whitespace, so that its tokens are those that `ask` gives it.
        asked, checked[row] = questions.text(row, start=""), _as_options(listed[row])
        engine.refuse_oversized(*asked.pieces, *checked[row])
        question = EncodedContext(asked)
        answers = [
            question.place(joined([gap * (isinstance(o, str) and not o[0].isspace()), o]))
            for o in checked[row]
        ]
        overlaps[row] = overlaps_of(engine, [answer.token_ids for answer in answers])
        ends = {number: o.ends.native for o in overlaps[row] for number in o.token_ids}
        for number, answer in enumerate(answers):
            length = len(answer.whole()) + (number in ends)
            if length > engine.info.context_length + 1:
                raise engine.overflow(
                    f"the document, the question and option {number} have {length} tokens, but "
                    f"the model's context holds {engine.info.context_length}; shorten them"
                )
        return [
            requests_for(engine, answer, after_last=number in ends, mass_of=ends.get(number))
            for number, answer in enumerate(answers)
        ]

    outcomes = yield from score_rows(engine, rows, rows.try_map(plan), progress)
    return rows.shape(
        [
            Choice(None, None, [], [], outcome)
            if isinstance(outcome, Error)
            else _chosen(checked[row], outcome, overlaps[row])
            for row, outcome in enumerate(outcomes)
        ]
    )


def _options_by_row(rows: Rows, options: Any) -> list[Any]:
    if not is_list(options := plain(options)):
        refuse("options", options, 'a list such as ["Yes", "No"], or such a list for each question')
    items = [plain(item) for item in options]
    # A list of whole numbers is one option's token ids. Any other list is a question's options.
    if any(is_list(item) and not all(isinstance(plain(x), int) for x in item) for item in items):
        return rows.each("options", items)
    return [items] * len(rows)


def _as_options(given: Any) -> list[str | list[int]]:
    if not is_list(given) or not (listed := list(given)):
        refuse("options", given, "a list of one or more answers")
    options = [as_text(f"option {number}", option) for number, option in enumerate(listed)]
    for number, option in enumerate(options):
        if not option:
            raise InputError(f"option {number} is empty; give the text of an answer")
    return options


def _chosen(
    options: list[str | list[int]], scored: list[TokenScores], overlaps: list[Overlap]
) -> Choice:
    logprobs = [scores.total() for scores in scored]
    for overlap in overlaps:
        for number, share in overlap.shares(scored).items():
            logprobs[number] = share
    index = logprobs.index(max(logprobs))
    weights = [math.exp(logprob - logprobs[index]) for logprob in logprobs]
    total = math.fsum(weights)
    return Choice(options[index], index, [weight / total for weight in weights], logprobs)
