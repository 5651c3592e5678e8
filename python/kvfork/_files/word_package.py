"""Edits a copy of a Word document, where anydoc would read other than what Word shows."""

import io
import re
import zipfile
from typing import Any

from lxml import etree

from kvfork._files import layout
from kvfork._files.formats import File
from kvfork._files.limits import MAX_UNPACKED_BYTES
from kvfork._input.arguments import check_size

_TEXT_PART = re.compile(r"word/(document|header|footer|footnotes|endnotes)\d*\.xml")
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True)
_BOXES = {"FE": "☒", "FD": "☒", "78": "☒", "A8": "☐", "6F": "☐", "FC": "✓", "FB": "✗"}
_OFF = ("0", "false", "off")


def as_shown(file: File, doubts: list[str]) -> bytes:
    """With its headers and footers in the body, and without hidden text or pictures."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(file.data)) as source, zipfile.ZipFile(copy, "w") as target:
        names = sorted({name for name in source.namelist() if name.endswith((".xml", ".rels"))})
        size = sum(source.getinfo(name).file_size for name in names)
        check_size(f"{file.label}, unpacked,", size, MAX_UNPACKED_BYTES, "bytes", "split it")
        parts = {}
        for name in names:
            if _TEXT_PART.fullmatch(name):
                parts[name] = _edited(etree.fromstring(source.read(name), _PARSER))
            else:
                target.writestr(name, source.read(name))
        body = next(root for root in parts.values() if _is(root, "document")).find("{*}body")
        if body.find(".//{*}altChunk") is not None:
            doubts.append(
                f"{file.label} holds another file's text, which was not read: open it in Word "
                "and save it again"
            )
        body[:0] = _distinct([root for root in parts.values() if _is(root, "hdr")])
        body.extend(_distinct([root for root in parts.values() if _is(root, "ftr")]))
        for name, root in parts.items():
            target.writestr(name, etree.tostring(root, encoding="utf-8"))
    return copy.getvalue()


def _edited(root: Any) -> Any:
    space = f"{{{etree.QName(root).namespace}}}"
    for hyphen in list(root.iter(f"{space}noBreakHyphen")):
        hyphen.tag, hyphen.text = f"{space}t", "-"
    for symbol in list(root.iter(f"{space}sym")):
        if symbol.get(f"{space}font") == "Wingdings":
            symbol.tag, symbol.text = f"{space}t", _BOXES.get(symbol.get(f"{space}char", "")[-2:])
    for mark in list(root.iter(f"{space}vanish", f"{space}vertAlign")):
        value = mark.get(f"{space}val")
        for text in mark.getparent().getparent().iterchildren(f"{space}t"):
            if _is(mark, "vanish") and value not in _OFF:
                text.text = ""
            elif value == "superscript" and text.text:
                text.text = text.text.translate(layout.SUPERSCRIPT)
    return root


def _distinct(roots: list[Any]) -> list[Any]:
    """Each section has its own header, and most say the same."""
    by_text = {"".join(root.itertext()): root for root in roots}
    return [block for root in by_text.values() for block in root]


def _is(element: Any, name: str) -> bool:
    return bool(etree.QName(element).localname == name)
