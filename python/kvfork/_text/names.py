"""Tells a file's name or a URL from a text, by its shape alone."""

import re

_MOST_CHARACTERS = 4096
_MOST_WORDS = 10
_SENTENCE = re.compile(r"[\n，。！？；]|[.:;!?] |\b(?:in|as|see|to|from) \S+$", re.IGNORECASE)
_URL = re.compile(r"(?:[a-z][a-z0-9+.-]*://|www\.|(?:[\w-]+\.)+[a-z]{2,}/)\S*", re.IGNORECASE)
_ABSOLUTE = re.compile(r"(?:~|\.\.?|[A-Za-z]:|\\)?[/\\][\w.]")
_ANY_EXTENSION = re.compile(r"\S+\.(?:[a-z][a-z0-9]{1,7}|[A-Z][A-Z0-9]{2,3})")
# With spaces, only these: a sentence may end with "Node.js".
_DOCUMENT_EXTENSION = re.compile(
    r".+\.(?:csv|docx?|eml|epub|html?|jpe?g|jsonl?|kvf|log|md|mp[34]|msg|od[pst]|pages|pdf|png|"
    r"pptx?|rst|rtf|srt|tex|tiff?|tsv|txt|vtt|webp|xlsx?|xml|ya?ml|zip)",
    re.IGNORECASE,
)


def is_name(text: str) -> bool:
    if len(text) > _MOST_CHARACTERS:
        return False
    name = text.strip().strip("\"'<>")
    if _SENTENCE.search(name) or len(name.split()) > _MOST_WORDS:
        return False
    shapes = (_URL, _ANY_EXTENSION, _DOCUMENT_EXTENSION)
    is_path = _ABSOLUTE.match(name) and not name.endswith((".", "!", "?"))
    return bool(is_path) or any(shape.fullmatch(name) for shape in shapes)
