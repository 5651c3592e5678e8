"""One call of `ask`, on a document or a library."""

from collections.abc import Mapping
from typing import Any

from kvfork._document.layout import stops_of
from kvfork._document.questions import Questions
from kvfork._document.sources import sources_of
from kvfork._document.typed import draft_answers
from kvfork._generation.call import Call
from kvfork._generation.replies import Replies
from kvfork._generation.settings import RowSettings
from kvfork._input.arguments import as_count, as_string
from kvfork._input.limits import MAX_SOURCES
from kvfork._prefix.prompts import Prompt
from kvfork._runtime.work import Work
from kvfork.errors import Error, InputError
from kvfork.results import Source


class Asking:
    """It checks the settings as it is made, so that a bad one costs no search and no reading."""

    def __init__(
        self,
        questions: Questions,
        settings: Mapping[str, Any],
        stream: bool,
        sources: object,
        answer_start: object,
    ) -> None:
        engine = questions.engine
        self._questions = questions
        self._progress = settings.get("progress")
        self._sources = as_count("sources", sources, most=MAX_SOURCES)
        self._starts = starts = [
            # A token has its space before it, so the model writes a last one itself.
            "" if start is None else as_string("answer_start", start).rstrip(" ")
            for start in questions.rows.spread("answer_start", answer_start)
        ]
        self._drafts: dict[int, str | None] = {}
        self._call = Call(
            engine,
            questions.rows,
            settings,
            stream=stream,
            stops=stops_of(engine),
            new_turn=engine.chat_template.available,
            starts=self._starts,
            sources_of=self._sources_of if self._sources else None,
            replies=Replies(engine, begun=lambda row: "" if starts[row] else None),
        )

    def check(self) -> None:
        """Each row's own settings too."""
        self._call.schemas()

    def run(self) -> Work[Any]:
        questions = self._questions
        if self._sources and not questions.has_text:
            raise InputError("sources needs a text, and the document is token ids; leave it out")
        schemas = {row: s for row, s in self._call.schemas().items() if not self._starts[row]}
        drafted = yield from draft_answers(questions, schemas, self._progress)

        def prompt(row: int, _: RowSettings) -> Prompt:
            if row not in drafted:
                return questions.prompt(row, start=self._starts[row] or None)
            if isinstance(found := drafted[row], Error):
                raise found
            return found.prompt

        sound = {row: found for row, found in drafted.items() if not isinstance(found, Error)}
        self._drafts = {row: found.draft for row, found in sound.items()}
        return (yield from self._call.run(prompt, {row: x.form for row, x in sound.items()}))

    def _sources_of(self, row: int, answer: str) -> list[Source]:
        if (draft := self._drafts.get(row, "")) is None or (draft and answer == "null"):
            return []
        questions = self._questions
        question = questions.spelled(questions.question(row))
        return sources_of(questions.excerpt(row), question, f"{answer} {draft}", self._sources)
