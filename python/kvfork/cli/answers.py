"""Answers questions all at once, and shows the answers one after another as they are written."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from typing import Any

import kvfork
from kvfork._batch import jobs
from kvfork.cli import failures, terminal
from kvfork.cli.tables.formats import ERROR


def show_answers(
    ask: Callable[..., Any],
    questions: Sequence[str],
    history: Sequence[tuple[str, kvfork.Generation]] = (),
    *,
    with_sources: bool,
    as_json: bool,
) -> list[kvfork.Generation | None]:
    """Returns each question's answer, or None where it got none."""
    answers: list[kvfork.Generation | None] = []
    several = len(questions) > 1
    more = {"history": history or None, "sources": int(with_sources)}
    with closing(ask(list(questions), stream=True, errors="return", **more)) as stream:
        waiting: defaultdict[int, deque[kvfork.Delta]] = defaultdict(deque)
        for index, question in enumerate(questions):
            if several and not as_json:
                terminal.show("\n" * bool(index) + question, bold=True)
            result = _await_answer(_deltas_of(index, stream, waiting), shown=not as_json)
            error = result.error and failures.in_flags(str(result.error))
            if as_json:
                record = jobs.NO_GENERATION if error else jobs.generation_record(result)
                if with_sources:
                    record = {**record, "sources": list(map(asdict, result.sources))}
                terminal.show_json({"question": question, **record, ERROR: error})
            elif not error:
                if with_sources:
                    _show_sources(result.sources)
                _describe(result)
            if error:
                terminal.report(f"question {index + 1}: " * several + error)
            answers.append(None if error else result)
    return answers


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


def _await_answer(deltas: Iterator[kvfork.Delta], *, shown: bool) -> kvfork.Generation:
    latest = thought = ""
    try:
        for delta in deltas:
            thought += delta.reasoning
            if shown and thought and (delta.text or delta.result):
                terminal.note(thought, dim=True)
                thought = ""
            if shown and (text := delta.text if latest else delta.text.lstrip()):
                terminal.show(latest := text, end="")
    finally:
        if shown and not latest.endswith("\n"):
            terminal.show()
    assert delta.result is not None
    return delta.result


def _show_sources(sources: Sequence[kvfork.Source]) -> None:
    for source in sources:
        page = None if source.page is None else f"page {source.page}"
        place = ", ".join(filter(None, [source.document, page]))
        line = f'Source{f" ({place})" if place else ""}: "{source.text}"'
        # On one line, so that a document cannot forge another answer or source.
        terminal.show(" ".join(line.split()), dim=True)
    if not sources:
        terminal.show("Source: none was found", dim=True)


def _describe(answer: kvfork.Generation) -> None:
    cut = "; cut short by --max-new-tokens or the context" * (answer.finish_reason == "length")
    terminal.note(
        f"({answer.cached_tokens:,} of {answer.prompt_tokens:,} prompt tokens reused, "
        f"{len(answer.token_ids):,} generated{cut})",
        dim=True,
    )
