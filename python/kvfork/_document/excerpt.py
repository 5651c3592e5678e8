"""What a question is asked of: a whole document, or one passage of it."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from kvfork._document.layout import Layout
from kvfork._document.reading import head_of
from kvfork._input.cached import unlocked_cached_property
from kvfork._prefix.held import HeldPrefix
from kvfork._prefix.origin import DocumentSource
from kvfork._prefix.prompts import Prompt, PromptText
from kvfork._runtime.engine import Engine
from kvfork._text.pieces import Piece
from kvfork._text.seam import agreeing
from kvfork._text.spans import Span
from kvfork.results import Source

_NO_TEXT = "N/A"


@dataclass(eq=False)
class Excerpt:
    engine: Engine
    document: DocumentSource
    span: Span
    held: HeldPrefix | None = None
    """Without it, a row brings the text along, and the cache shares it. The bits are the same."""

    @classmethod
    def of_held(cls, held: HeldPrefix) -> "Excerpt":
        document = held.origin.document
        assert document is not None
        return cls(held.engine, document, (0, len(document.text)), held)

    @classmethod
    def of_stand_in(cls, engine: Engine, document: DocumentSource) -> "Excerpt":
        """Its layout, around a text that says nothing."""
        return cls(engine, replace(document, text=_NO_TEXT), (0, len(_NO_TEXT)))

    @unlocked_cached_property
    def alone(self) -> DocumentSource:
        """As a document of its own."""
        text = self.document.text[slice(*self.span)]
        return replace(self.document, text=text, page_starts=(), name=None)

    @unlocked_cached_property
    def layout(self) -> Layout:
        return Layout(self.engine, self.alone)

    def followed_by(self, pieces: list[Piece]) -> PromptText:
        if self.held is not None:
            return PromptText(self.engine, pieces, self.held)
        return self._head.with_pieces([*self._head.pieces, *pieces])

    def prompt(self, text: PromptText) -> Prompt:
        """Of what `followed_by` gave."""
        prompt = text.encode_to_run()
        if self.held is not None:
            return prompt
        own = agreeing(self._head.tokens.token_ids, prompt.token_ids)
        return replace(prompt, unheld_document_tokens=own)

    @unlocked_cached_property
    def _head(self) -> PromptText:
        return head_of(self.engine, self.layout)


def source_at(document: DocumentSource, start: int, end: int) -> Source:
    assert isinstance(document.text, str)
    page = bisect_right(document.page_starts, start) if document.page_starts else None
    return Source(document.name, document.text[start:end], start, end, page)
