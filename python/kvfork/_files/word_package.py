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
# The commoner signs of the fonts whose codes are not Unicode's.
_SYMBOLS = {
    "Wingdings": dict(zip(b"\xfe\xfd\x78\xa8\x6f\xfc\xfb", "☒☒☒☐☐✓✗", strict=True)),
    "Wingdings 2": dict(zip(b"\x52\x53\x54\xa3\x50\x4f", "☒☒☒☐✓✗", strict=True)),
    "Symbol": dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ", ord("a")))
    | dict(zip(b"DSW-\xa3\xb3\xb0\xb1\xb4\xb8\xb9\xbb\xb7", "ΔΣΩ-≤≥°±×÷≠≈•", strict=True)),
}
_UNKNOWN = "\ufffd"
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
        if any(_UNKNOWN in text for root in parts.values() for text in root.itertext()):
            doubts.append(
                f"{file.label} has a symbol that is not known, and is read as {_UNKNOWN}: type it "
                "in an ordinary font if it matters"
            )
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
        signs = _SYMBOLS.get(symbol.get(f"{space}font"), {})
        code = int(symbol.get(f"{space}char") or "0", 16) & ~0xF000
        symbol.tag, symbol.text = f"{space}t", signs.get(code, _UNKNOWN)
    for field in list(root.iter(f"{space}checkBox", f"{space}ddList")):
        shown = root.makeelement(f"{space}t")
        shown.text = _choice(field, space)
        field.getparent().getparent().addprevious(shown)
    for control in list(root.iter(f"{space}sdt", f"{space}customXml")):
        if (parent := control.getparent()).tag in (f"{space}tbl", f"{space}tr"):
            for content in control.findall(f"{space}sdtContent") or [control]:
                for child in list(content):
                    control.addprevious(child)
            parent.remove(control)
    for mark in list(root.iter(f"{space}vanish", f"{space}vertAlign")):
        value = mark.get(f"{space}val")
        for text in mark.getparent().getparent().iterchildren(f"{space}t"):
            if _is(mark, "vanish") and value not in _OFF:
                text.text = ""
            elif value == "superscript" and text.text:
                text.text = text.text.translate(layout.SUPERSCRIPT)
    return root


def _choice(field: Any, space: str) -> str:
    """What a checkbox or a dropdown of the older kind shows."""
    values = {etree.QName(each).localname: each.get(f"{space}val") for each in field.findall("*")}
    default = values.get("default", "0")
    if _is(field, "checkBox"):
        return "☐" if values.get("checked", default) in _OFF else "☒"
    entries = (each.get(f"{space}val", "") for each in field.findall(f"{space}listEntry"))
    return str(dict(enumerate(entries)).get(int(values.get("result", default)), ""))


def _distinct(roots: list[Any]) -> list[Any]:
    """Each section has its own header, and most say the same."""
    by_text = {"".join(root.itertext()): root for root in roots}
    return [block for root in by_text.values() for block in root]


def _is(element: Any, name: str) -> bool:
    return bool(etree.QName(element).localname == name)
