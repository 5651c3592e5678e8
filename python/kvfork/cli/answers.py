"""Answers questions all at once, and shows the answers one after another as they are written."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import kvfork
from kvfork._batch import jobs
from kvfork.cli import failures, tables, terminal


def show_answers(
    document: kvfork.Document,
    questions: Sequence[str],
    *,
    settings: Mapping[str, Any],
    as_json: bool,
) -> bool:
    """Says whether every question got its answer."""
    all_answered = True
    with closing(document.ask(list(questions), stream=True, errors="return", **settings)) as stream:
        waiting: defaultdict[int, deque[kvfork.Delta]] = defaultdict(deque)
        for index, question in enumerate(questions):
            deltas = _deltas_of(index, stream, waiting)
            if as_json:
                result = _show_json(question, deltas)
            else:
                if len(questions) > 1:
                    terminal.show_heading(question, first=index == 0)
                result = _show_text(deltas)
            if result.error is not None:
                all_answered = False
                which = f"question {index + 1}: " if len(questions) > 1 else ""
                terminal.report(which + failures.in_flags(str(result.error)))
    return all_answered


def _deltas_of(
    index: int, stream: Iterator[kvfork.Delta], waiting: defaultdict[int, deque[kvfork.Delta]]
) -> Iterator[kvfork.Delta]:
    """One answer's deltas, up to its last. Those of later answers are left in `waiting`."""
    while True:
        while not waiting[index]:
            arrived = next(stream)
            waiting[arrived.index].append(arrived)
        delta = waiting[index].popleft()
        yield delta
        if delta.result is not None:
            return


def _show_json(question: str, deltas: Iterator[kvfork.Delta]) -> kvfork.Generation:
    result = next(delta.result for delta in deltas if delta.result is not None)
    if result.error is None:
        record = {**jobs.generation_record(result), tables.ERROR: None}
    else:
        record = {**jobs.NO_GENERATION, tables.ERROR: failures.in_flags(str(result.error))}
    terminal.show_json({"question": question, **record})
    return result


def _show_text(deltas: Iterator[kvfork.Delta]) -> kvfork.Generation:
    shown = ""  # The latest piece.
    try:
        for delta in deltas:
            if text := delta.text if shown else delta.text.lstrip():
                terminal.show(shown := text, end="")
    finally:
        if not shown.endswith("\n"):
            terminal.show()
    result = delta.result
    assert result is not None
    if result.error is None:
        cut = "; cut short by --max-new-tokens or the context" * (result.finish_reason == "length")
        terminal.aside(
            f"({result.cached_tokens:,} of {result.prompt_tokens:,} prompt tokens reused, "
            f"{len(result.token_ids):,} generated{cut})"
        )
    return result
