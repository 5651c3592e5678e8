"""Reads a Word document with anydoc, which works out the numbers of its clauses as Word does."""

from collections.abc import Iterator

import anydoc

from kvfork._files import layout, word_package
from kvfork._files.formats import File, Reading
from kvfork.errors import InputError

_LIST_STYLES = {
    "decimal": "1",
    "lower_alpha": "a",
    "upper_alpha": "A",
    "lower_roman": "i",
    "upper_roman": "I",
}


def read(file: File) -> Reading:
    doubts: list[str] = []
    try:
        # Unlike its to_markdown, this is the native parser alone, with no way to a service.
        document = anydoc.to_document(word_package.as_shown(file, doubts), "docx")
    except anydoc.ResourceLimitError as error:
        raise InputError(f"{file.label} is too large or too deep ({error}): split it") from None
    writer = _Writer()
    paragraphs = writer.blocks(document.blocks)
    for note in sorted(document.notes, key=lambda note: writer.notes.get(note.id, 0)):
        if note.id in writer.notes:
            paragraphs += layout.marked(f"[{writer.notes[note.id]}]", writer.blocks(note.blocks))
    return Reading("\n\n".join(paragraphs), doubts=doubts)


class _Writer:
    def __init__(self) -> None:
        self.notes: dict[str, int] = {}  # Their numbers, in the order in which they are cited.

    def blocks(self, blocks: list[anydoc.Block] | None) -> list[str]:
        found = (text.strip() for block in blocks or () for text in self._block(block))
        return list(filter(None, found))

    def _block(self, block: anydoc.Block) -> Iterator[str]:
        if listing := block.list:
            style = _LIST_STYLES.get(listing.marker, "")
            for number, item in enumerate(listing.items, listing.start):
                inner = self.blocks(item.blocks)
                if item.blocks and item.blocks[0].list:  # It only holds a deeper level.
                    yield from inner
                else:
                    label = item.marker_label or layout.marker(style, number)
                    yield from layout.marked(label, inner)
        elif block.table:
            yield from layout.table(self._rows(block.table))
        else:
            yield block.text or self._inlines(block.content)
            yield from self.blocks(block.blocks)

    def _rows(self, table: anydoc.Table) -> Iterator[list[layout.Cell]]:
        """A cell that spans rows is repeated, so that each row can be understood alone."""
        above: dict[int, layout.Cell] = {}
        for slots in table.grid:
            row = [
                self.blocks(slot.cell.blocks)
                if slot.cell
                else above.get(column, []) * (slot.origin_col == column)
                for column, slot in enumerate(slots)
            ]
            above = dict(enumerate(row))
            yield row

    def _inlines(self, inlines: list[anydoc.Inline] | None) -> str:
        return "".join(map(self._inline, inlines or ()))

    def _inline(self, inline: anydoc.Inline) -> str:
        if inline.kind == "line_break":
            return "\n"
        if inline.kind == "checkbox":
            return "☒" if inline.checked else "☐"
        if note := inline.note_id:
            return f"[{self.notes.setdefault(note, len(self.notes) + 1)}]"
        text = inline.text or self._inlines(inline.content)
        return layout.struck(text) if inline.style and inline.style.strike else text
