"""Reads what a browser would show of a web page, with Lexbor's parser."""

import re
from collections.abc import Iterator
from dataclasses import replace

import css_inline
from selectolax.lexbor import LexborHTMLParser, LexborNode

from kvfork._files import charsets, layout
from kvfork._files.formats import File, Reading

_UNSHOWN = re.compile(
    "head|title|script|style|template|iframe|noembed|noframes|audio|video|canvas|datalist|rp|del"
    "|noscript|desc|metadata|annotation"
)
_BLOCK = re.compile(
    "address|article|aside|blockquote|caption|center|d[dlt]|details|dialog|div|fieldset|figcaption"
    "|figure|footer|form|h[1-6r]|header|hgroup|legend|li|main|nav|option|p|section|summary|t[dhr]"
)
_HIDING = re.compile(r"(?<![-\w])(display|visibility)\s*:\s*([-\w]+)", re.IGNORECASE)
_CHARSET = re.compile(r"charset\s*=\W*([-\w:.]+)", re.IGNORECASE)
_SPACE = re.compile(r"[ \t\n\r\f]+")
_HEAD_BYTES = 65_536
_MOST_COLUMNS = 1000  # That a cell spans, as in the standard.


def read(file: File) -> Reading:
    reading = charsets.decode(replace(file, charset=file.charset or _declared(file.data)))
    # Each element gets the page's own rules as its style, so that those can hide it too.
    styled = css_inline.inline(reading.text, load_remote_stylesheets=False)
    body = LexborHTMLParser(styled).body
    return replace(reading, text="\n\n".join(_paragraphs(body)) if body else "")


def _declared(data: bytes) -> str | None:
    for meta in LexborHTMLParser(data[:_HEAD_BYTES]).css("meta[charset], meta[http-equiv]"):
        # A page whose tags can be read as ASCII is not in UTF-16, whatever it says.
        if (found := _CHARSET.search(meta.html or "")) and "16" not in found[1][:6]:
            return found[1]
    return None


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
            yield _SPACE.sub(" ", node.text_content or "")
        elif not _is_shown(node):
            continue
        elif tag == "br":
            yield "\n"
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
                yield _styled(piece, tag) if isinstance(piece, str) else piece


def _styled(text: str, tag: str) -> str:
    if tag == "sup":
        return text.translate(layout.SUPERSCRIPT)
    return layout.struck(text) if tag in ("s", "strike") else text


def _verbatim(parent: LexborNode) -> Iterator[str]:
    for node in parent.iter(include_text=True):
        if node.is_text_node:
            yield node.text_content or ""
        elif _is_shown(node):
            yield from "\n" if node.tag == "br" else _verbatim(node)


def _items(listing: LexborNode) -> Iterator[str]:
    style = listing.attributes.get("type") or "1" if listing.tag == "ol" else ""
    number = _number(listing, "start", 1)
    for node in listing.iter(include_text=True):
        if node.is_text_node:
            yield " ".join((node.text_content or "").split())
        elif not _is_shown(node):
            continue
        elif node.tag == "li":
            number = _number(node, "value", number)
            yield from layout.marked(layout.marker(style, number), _paragraphs(node))
            number += 1
        else:
            yield from _items(node) if node.tag in ("ol", "ul") else _paragraphs(node)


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
    attributes = node.attributes
    style = dict(_HIDING.findall((attributes.get("style") or "").lower()))
    return not (
        attributes.get("hidden", "until-found") != "until-found"
        or style.get("display") == "none"
        or style.get("visibility") in ("hidden", "collapse")
    )


def _number(node: LexborNode, attribute: str, default: int) -> int:
    try:
        return int(node.attributes.get(attribute) or default)
    except ValueError:
        return default
