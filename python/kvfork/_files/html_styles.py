"""Works out each element's style from a page's own rules."""

import re
from collections.abc import Iterator

import css_inline
from selectolax.lexbor import LexborHTMLParser, LexborNode

_SHOWN = "--kvfork-shown"  # On some screen, or in print.
_SHOWING = re.compile(r"display\s*:(?!\s*none)|visibility\s*:\s*visible", re.IGNORECASE)
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


def inlined(page: str) -> str:
    """With the rules in each element's `style`."""
    sheets = LexborHTMLParser(page).css("style")
    marks = "".join(f"{each}{{{_SHOWN}:1}}" for sheet in sheets for each in _ever_shown(sheet))
    return css_inline.inline(page, load_remote_stylesheets=False, extra_css=marks)


def _ever_shown(sheet: LexborNode) -> Iterator[str]:
    """The selectors that are shown under a condition such as @media, which the inliner skips."""
    around = ["@media"] if sheet.attributes.get("media") else []
    pieces = re.split("([{}])", _COMMENT.sub("", sheet.text()))
    for before, brace in zip(pieces[::2], pieces[1::2], strict=False):
        if brace == "{":
            around.append(before)
        elif around:
            selector = around.pop()
            if around and _SHOWING.search(before):
                yield selector


def style_of(node: LexborNode) -> dict[str, str]:
    text = (node.attributes.get("style") or "").lower().replace("!important", "")
    pairs = (each.partition(":") for each in _COMMENT.sub("", text).split(";"))
    return {name.strip(): value.strip() for name, _, value in pairs}


def is_hidden(node: LexborNode) -> bool:
    """In doubt it is not, as losing text is worse than showing it."""
    style = style_of(node)
    if _SHOWN in style:
        return False
    if style.get("display") == "none":
        return True
    if style.get("visibility") in ("hidden", "collapse"):
        return all(style_of(each).get("visibility") != "visible" for each in node.css("[style]"))
    return node.attributes.get("hidden", "until-found") != "until-found"
