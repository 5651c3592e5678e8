"""Reads a PDF with PDFium, page by page."""

import re
from contextlib import closing
from itertools import accumulate, groupby

import pypdfium2 as pdfium
from pypdfium2 import raw

from kvfork._files import pdf_lines
from kvfork._files.formats import File, Reading
from kvfork.errors import InputError

_BETWEEN_PAGES = "\n\n"
_USE_OCR = "give the file text by OCR, as with ocrmypdf --force-ocr"
_SCAN = f"a scan or a picture, which was not read: {_USE_OCR}"
_EMPTY = "blank, or else damaged: get another copy if there should be text"
# A picture that fills most of a page is a scan, even if a scanner or a court has stamped it.
_STAMP_CHARACTERS = 400
# More shapes than a page's rules and borders take are letters that were printed as outlines.
_BLANK_PAGE_SHAPES = 20
# PDFium joins the lines of a word that is broken at a hyphen, and leaves this mark.
_BROKEN_WORD = re.compile(r"\b(\w+)\ufffe(?=(\w+))")


def read(file: File) -> Reading:
    with closing(_open(file)) as document:
        document.init_forms()
        pages = [_page(document, index) for index in range(len(document))]
    faults = [fault for _, fault in pages]
    if _SCAN in faults and all(fault or not text for text, fault in pages):
        raise InputError(f"{file.label} is a scan or a picture, with no text to read: {_USE_OCR}")

    texts = [text and text + _BETWEEN_PAGES for text in _mend_words([text for text, _ in pages])]
    whole = "".join(texts).removesuffix(_BETWEEN_PAGES)
    starts = (min(start, len(whole)) for start in accumulate(map(len, texts[:-1]), initial=0))
    reading = Reading(whole, tuple(starts))
    for fault in (_SCAN, _EMPTY):
        if numbers := [number for number, each in enumerate(faults, 1) if each == fault]:
            which = "each of pages {} is" if numbers[1:] else "page {} is"
            reading.doubts.append(f"{file.label}: {which.format(_ranges(numbers))} {fault}")
    return reading


def _open(file: File) -> pdfium.PdfDocument:
    try:
        return pdfium.PdfDocument(file.data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InputError(
                f"{file.label} is locked with a password: save a copy without one, as with "
                "qpdf --decrypt"
            ) from None
        raise


def _page(document: pdfium.PdfDocument, index: int) -> tuple[str, str | None]:
    """Its text, and why that may not be all of it."""
    page = document[index]
    if raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
        page.close()  # What was typed into a form is part of the page once that is loaded again.
        page = document[index]
    with closing(page):
        text = pdf_lines.paragraphs(page.get_textpage())
        return text, _fault(page, has_text=bool(text)) if len(text) <= _STAMP_CHARACTERS else None


def _fault(page: pdfium.PdfPage, has_text: bool) -> str | None:
    things = list(page.get_objects())
    if not things:
        return _EMPTY  # PDFium shows a page whose content is damaged as a blank one.
    images = [each.get_bounds() for each in things if each.type == raw.FPDF_PAGEOBJ_IMAGE]
    if not has_text:
        return _SCAN if images or len(things) > _BLANK_PAGE_SHAPES else None
    if raw.FPDF_TEXTRENDERMODE_INVISIBLE in map(raw.FPDFTextObj_GetTextRenderMode, things):
        return None  # OCR has given it text.
    width, height = page.get_size()
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in images)
    return _SCAN if 2 * covered > width * height else None


def _mend_words(texts: list[str]) -> list[str]:
    """A hyphen may be the word's own, so it goes only if the file has the word without one."""
    words = set(re.findall(r"\w+", " ".join(texts).lower()))

    def mend(match: re.Match[str]) -> str:
        return match[1] if (match[1] + match[2]).lower() in words else match[0]

    return [_BROKEN_WORD.sub(mend, text).replace("\ufffe", "-") for text in texts]


def _ranges(numbers: list[int]) -> str:
    """As in "2, 5-7"."""
    runs = (
        [number for _, number in run]
        for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    )
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
