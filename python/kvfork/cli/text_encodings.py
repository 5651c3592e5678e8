"""What a file's bytes tell of its encoding."""

import codecs
import re
import unicodedata

# Bytes that do not decode become lone surrogates, which real text never holds. That spoils one
# line, where an exception would lose the rest of the file.
UNDECODED = re.compile("[\ud800-\udfff]")
MARK_UNDECODED = "kvfork.mark"
codecs.register_error(MARK_UNDECODED, lambda error: ("\udfff", error.end))
_REPLACEMENTS = dict.fromkeys(range(0xD800, 0xE000), "\ufffd")

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # Before UTF-16, whose mark it starts with.
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)

# Five high bytes in a row, not all alike, are a word in Cyrillic, Greek or an Asian script.
_OTHER_SCRIPT = re.compile(rb"([\xa1-\xff])(?!\1)[\xa1-\xff]{4}")
_ACCENT = re.compile("[\u0300-\u036f]")


def marked_encoding(head: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if head.startswith(mark)), None)


def unmarked_utf16(head: bytes) -> str | None:
    """In UTF-16, ASCII characters have a zero byte, always on the same side."""
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 16, 10 * min(even, odd), 1):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def contradicts(head: bytes, encoding: str) -> bool:
    """Whether `head` is UTF-8 that `encoding` would garble. Other text hardly ever is UTF-8."""
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeError:
        return False
    return not text.isascii() and not codecs.lookup(encoding).name.startswith("utf")


def has_loose_accents(text: str) -> bool:
    """Whether a letter and its accent are two characters where they could be one."""
    return bool(_ACCENT.search(text)) and not unicodedata.is_normalized("NFC", text)


def with_replacements(text: str) -> str:
    """Puts U+FFFD for each byte that did not decode."""
    return text.translate(_REPLACEMENTS)


def as_windows_1252(escaped: str) -> str | None:
    """Decodes a line that failed as UTF-8, unless it is damaged UTF-8 or in some other script."""
    sound = len(escaped.encode("utf-8", "ignore").decode())
    undecoded, decoded = len(escaped) - sound, sound - len(escaped.encode("ascii", "ignore"))
    raw = escaped.encode("utf-8", "surrogateescape")
    if decoded > undecoded or _OTHER_SCRIPT.search(raw):
        return None
    try:
        return raw.decode("cp1252")
    except UnicodeDecodeError:
        return None
