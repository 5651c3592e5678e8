"""A PDF knows only lines. This parts them into paragraphs, where the page shows a gap."""

import ctypes
import math
import re
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from kvfork._files import layout

_GAP = 1.2  # Times the step from line to line just above, or just below.
# In type sizes: a step that stays on its line, and the most between the lines of a sentence.
_LEVEL, _CLOSE = 0.6, 1.7
_HEADING = 1.1  # Times the size of the line below.
_RAISED = 0.15, 0.7  # In type sizes: the least and the most that a superscript is.
_NUMBER = re.compile(r"\S?\d(?:[\d.,-]*\d)?")  # With what it is joined to.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f]")


class _Line(NamedTuple):
    text: str
    baseline: float  # Across the direction of writing, as a page may lie on its side.
    size: float


def paragraphs(page: pdfium.PdfTextPage) -> str:
    lines = _lines(page)
    steps = [upper.baseline - lower.baseline for upper, lower in pairwise(lines)]
    parts = []
    for index, (upper, lower) in enumerate(pairwise(lines)):
        text, step, size = upper.text, steps[index], min(upper.size, lower.size)
        near = [each for each in steps[max(index - 1, 0) : index + 2] if each > _LEVEL * size]
        is_gap = step > _GAP * min(near, default=math.inf) and not lower.text[0].islower()
        may_end = text[-1] in ".!?。" or upper.size > _HEADING * lower.size
        if abs(step) < _LEVEL * size:
            parts += [text, " "]
        elif is_gap or (may_end and not 0 < step < _CLOSE * size):
            parts += [text, "\n\n"]
        else:
            parts += [text, "\n"]
    return "".join(parts) + (lines[-1].text if lines else "")


def _lines(page: pdfium.PdfTextPage) -> list[_Line]:
    lines, start = [], 0
    for text in _CONTROL.sub(" ", page.get_text_range(errors="replace")).split("\n"):
        if shown := text.strip():
            first = start + len(text) - len(text.lstrip())
            lines.append(_line(page, _NUMBER.sub(partial(_raised, page, first), shown), first))
        start += _units(text) + 1
    return lines


def _raised(page: pdfium.PdfTextPage, line_start: int, number: re.Match[str]) -> str:
    """Writes raised digits as such, or a footnote's mark would make 900 into 9001."""
    text, start = number[0], line_start + _units(number.string[: number.start()])

    def at(index: int) -> _Line:
        return _line(page, text[index], start + _units(text[:index]))

    first, last = at(0), at(len(text) - 1)
    base = max(first, last, key=lambda each: (each.size, -each.baseline))
    least, most = (share * base.size for share in _RAISED)
    if abs(first.baseline - last.baseline) <= least:
        return text
    return "".join(
        each.text.translate(layout.SUPERSCRIPT)
        if least < each.baseline - base.baseline < most
        else each.text
        for each in map(at, range(len(text)))
    )


def _units(text: str) -> int:
    """PDFium counts in UTF-16."""
    return len(text.encode("utf-16-le")) // 2


def _line(page: pdfium.PdfTextPage, text: str, start: int) -> _Line:
    index = max(raw.FPDFText_GetCharIndexFromTextIndex(page, start), 0)
    x, y = ctypes.c_double(), ctypes.c_double()
    raw.FPDFText_GetCharOrigin(page, index, x, y)
    scale = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(page, index, scale)
    size = abs(raw.FPDFText_GetFontSize(page, index)) * math.hypot(scale.c, scale.d)
    angle = raw.FPDFText_GetCharAngle(page, index)
    return _Line(text, math.sin(angle) * x.value + math.cos(angle) * y.value, size)
