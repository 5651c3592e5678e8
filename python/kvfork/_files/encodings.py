"""What a file's bytes tell of its encoding, as charset-normalizer reads them."""

import codecs
import math
import re
from collections.abc import Iterator
from typing import BinaryIO

from kvfork._input.limits import MAX_TEXT_CHARACTERS

# Bytes that do not decode become lone surrogates, which real text never holds. That spoils one
# line, where an exception would lose the rest of the file.
UNDECODED = re.compile("[\ud800-\udfff]")
MARK_UNDECODED = "kvfork.mark"
codecs.register_error(MARK_UNDECODED, lambda error: ("\udfff", error.end))

UTF_8, WINDOWS_1252 = "utf_8", "cp1252"
MARKED = {UTF_8: "utf_8_sig", "utf_16": "utf_16", "utf_32": "utf_32"}  # By a byte-order mark.
GUESSED = {WINDOWS_1252: "Windows-1252", "utf_16_le": "UTF-16", "utf_16_be": "UTF-16"}

# Five high bytes in a row, not all alike, are a word in Cyrillic, Greek or an Asian script.
_OTHER_SCRIPT = re.compile(rb"([\xa1-\xff])(?!\1)[\xa1-\xff]{4}")


def detect(block: bytes) -> str | None:
    """The codec's name, or None if the block is not text in any that is read unasked."""
    from charset_normalizer import from_bytes, utils  # Here, so that ASCII does not wait for it.

    if (marked := utils.identify_sig_or_bom(block)[0]) in MARKED:
        return MARKED[marked]  # Whatever damage follows.
    has_zeros = 16 * block.count(0) > len(block)  # Without them, most bytes pass for UTF-16.
    allowed = ["utf_16_le", "utf_16_be"] if has_zeros else [UTF_8, WINDOWS_1252]
    # The library's measure of disorder would turn down some sound texts, short UTF-8 among them.
    found = from_bytes(block, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False)
    best = next((match for match in found if match.encoding == UTF_8), found.best())
    return None if best is None else best.encoding


def blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Each ends between characters, lest it pass for another encoding. No line waits for more."""
    block = bytearray()
    while more := stream.read(4096):
        block += more
        if block[-2:].isascii() or block.endswith(b"\n") or len(block) > 4 * MAX_TEXT_CHARACTERS:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def is_garbled(text: str) -> bool:
    """Whether a line that was read as Windows-1252 is UTF-8, or in another script."""
    raw = text.encode(WINDOWS_1252)
    try:
        return not codecs.utf_8_decode(raw)[0].isascii()
    except UnicodeError:
        return bool(_OTHER_SCRIPT.search(raw))
