"""Reads what a browser would show of a web page, with Lexbor's parser."""

import re
from collections.abc import Iterator
from dataclasses import replace
from html import escape

from selectolax.lexbor import LexborHTMLParser, LexborNode

from kvfork._files import charsets, html_styles, layout
from kvfork._files.formats import HEAD_BYTES, File, Reading

_UNSHOWN = re.compile(
    "head|title|script|style|template|iframe|noembed|noframes|audio|video|canvas|datalist|rp|del"
    "|noscript|desc|metadata|annotation"
)
_BLOCK = re.compile(
    "address|article|aside|blockquote|caption|center|d[dlt]|details|dialog|div|fieldset|figcaption"
    "|figure|footer|form|h[1-6r]|header|hgroup|legend|li|main|nav|option|p|section|summary|t[dhr]"
)
_UNTYPED = ("hidden", "password", "submit", "reset", "button", "image", "file")  # Of <input>.
_LIST_STYLES = {"decimal": "1", "decimal-leading-zero": "1", "lower-roman": "i", "upper-roman": "I"}
_LIST_STYLES |= {"lower-alpha": "a", "lower-latin": "a", "upper-alpha": "A", "upper-latin": "A"}
_XML = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([-\w:.]+)""")
_EMPTY_TAG = re.compile(r"""<(?!br\b)([-\w:]+)((?:\s(?:[^<>"']|"[^"<]*"|'[^'<]*')*)?)/>""")
_CDATA = re.compile(r"<!\[CDATA\[(.*?)\]\]>", re.DOTALL)
_CHARSET = re.compile(r"charset\s*=\W*([-\w:.]+)", re.IGNORECASE)
_SPACE = re.compile(r"[ \t\n\r\f]+")
_MOST_COLUMNS = 1000  # That a cell spans, as in the standard.


def read(file: File) -> Reading:
    reading = charsets.decode(replace(file, charset=file.charset or _declared(file.data)))
    page = reading.text
    if file.label.lower().endswith(".xhtml") or page.lstrip().startswith("<?xml"):
        # HTML would leave <script/> open, and take CDATA for a comment.
        page = _EMPTY_TAG.sub(r"<\1\2></\1>", _CDATA.sub(lambda found: escape(found[1]), page))
    body = LexborHTMLParser(html_styles.inlined(page)).body
    return replace(reading, text="\n\n".join(_paragraphs(body)) if body else "")


def _declared(data: bytes) -> str | None:
    names = [xml[1].decode()] if (xml := _XML.match(data)) else []
    for meta in LexborHTMLParser(data[:HEAD_BYTES]).css("meta[charset], meta[http-equiv]"):
        names += _CHARSET.findall(meta.html or "")
    # A page whose tags can be read as ASCII is not in UTF-16, whatever it says.
    return next((name for name in names if "16" not in name[:6]), None)


def _paragraphs(element: LexborNode) -> list[str]:
    paragraphs: list[str] = []
    words: list[str] = []
    for piece in [*_pieces(element), []]:
        if isinstance(piece, str):
            words.append(piece)
            continue
        text = "\n".join(" ".join(line.split()) for line in "".join(words).split("\n"))
        paragraphs += filter(None, [*re.split(r"\n\n+", text.strip()), *piece])
        words.clear()
    return paragraphs


def _pieces(parent: LexborNode) -> Iterator[str | list[str]]:
    """Words that run on, and lists of finished paragraphs."""
    for node in parent.iter(include_text=True):
        tag = node.tag or ""
        if node.is_text_node:
            text = _SPACE.sub(" ", node.text_content or "")
            yield layout.struck(text) if _is_struck(parent) else text
        elif not _is_shown(node):
            continue
        elif tag == "br":
            yield "\n"
        elif tag in ("input", "select", "textarea"):
            yield f" {_entered(node)} "
        elif tag == "pre":
            yield ["".join(_verbatim(node)).rstrip().lstrip("\n")]
        elif tag == "table":
            yield [text for each in _shown(node, "caption") for text in _paragraphs(each)]
            yield list(layout.table(_rows(node)))
        elif tag in ("ol", "ul"):
            yield list(_items(node))
        elif _BLOCK.fullmatch(tag):
            yield _paragraphs(node)
        else:
            for piece in _pieces(node):
                is_raised = tag == "sup" and isinstance(piece, str)
                yield str(piece).translate(layout.SUPERSCRIPT) if is_raised else piece


def _is_struck(element: LexborNode) -> bool:
    """The line goes through all that is inside, blocks and tables too."""
    node: LexborNode | None = element
    while node is not None and node.is_element_node:
        if (
            node.tag in ("s", "strike")
            or "line-through" in (node.attributes.get("style") or "").lower()
        ):
            return True
        node = node.parent
    return False


def _entered(field: LexborNode) -> str:
    if field.tag == "textarea":
        return field.text()
    if field.tag == "select":
        chosen = field.css("option[selected]")
        first = [] if "multiple" in field.attributes else field.css("option")[:1]
        return ", ".join(" ".join(option.text().split()) for option in chosen or first)
    kind = (field.attributes.get("type") or "").lower()
    if kind in ("checkbox", "radio"):
        return "☒" if "checked" in field.attributes else "☐"
    return "" if kind in _UNTYPED else field.attributes.get("value") or ""


def _verbatim(parent: LexborNode) -> Iterator[str]:
    for node in parent.iter(include_text=True):
        if node.is_text_node:
            yield node.text_content or ""
        elif _is_shown(node):
            yield from "\n" if node.tag == "br" else _verbatim(node)


def _items(listing: LexborNode) -> Iterator[str]:
    style = _list_style(listing, "1" if listing.tag == "ol" else "")
    step = -1 if "reversed" in listing.attributes else 1
    number = _number(listing, "start", 1 if step > 0 else len(list(_shown(listing, "li"))))
    for node in listing.iter(include_text=True):
        if node.is_text_node:
            yield " ".join((node.text_content or "").split())
        elif not _is_shown(node):
            continue
        elif node.tag == "li":
            number = _number(node, "value", number)
            mark = layout.marker(_list_style(node, style), number)
            yield from layout.marked(mark, _paragraphs(node))
            number += step
        else:
            yield from _items(node) if node.tag in ("ol", "ul") else _paragraphs(node)


def _list_style(node: LexborNode, default: str) -> str:
    """One that is not known gives a bullet, rather than a wrong number."""
    style = html_styles.style_of(node)
    words = (style.get("list-style-type") or style.get("list-style", "")).split()
    if named := [word for word in words if word not in ("inside", "outside")]:
        return _LIST_STYLES.get(named[0], "")
    return node.attributes.get("type") or default


def _rows(table: LexborNode) -> Iterator[list[layout.Cell]]:
    """A cell that spans rows is repeated, so that each row can be understood alone."""
    for group in _shown(table, "thead", "tbody", "tfoot"):
        spanning: dict[int, tuple[int, layout.Cell]] = {}  # By column, with the row that ends it.
        for index, line in enumerate(_shown(group, "tr")):
            row = {column: cell for column, (end, cell) in spanning.items() if index < end}
            column = 0
            for node in _shown(line, "td", "th"):
                while column in row:
                    column += 1
                cell, end = _paragraphs(node), index + _number(node, "rowspan", 1)
                for _ in range(min(max(_number(node, "colspan", 1), 1), _MOST_COLUMNS)):
                    row[column], spanning[column] = cell, (end, cell)
                    column, cell = column + 1, []
            yield [row.get(column, []) for column in range(max(row, default=-1) + 1)]


def _shown(parent: LexborNode, *tags: str) -> Iterator[LexborNode]:
    return (node for node in parent.iter() if node.tag in tags and _is_shown(node))


def _is_shown(node: LexborNode) -> bool:
    if not node.is_element_node or _UNSHOWN.fullmatch(node.tag or ""):
        return False
    return not html_styles.is_hidden(node)


def _number(node: LexborNode, attribute: str, default: int) -> int:
    try:
        return int(node.attributes.get(attribute) or default)
    except ValueError:
        return default
