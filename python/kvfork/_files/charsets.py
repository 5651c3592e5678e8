"""Decodes text that declares its charset, as web pages and emails do."""

from contextlib import suppress
from dataclasses import replace

import webencodings

from kvfork._files import encodings, formats
from kvfork._files.formats import File, Reading


def decode(file: File) -> Reading:
    """Bytes that are plainly in another encoding, or do not fit this one, count as undeclared."""
    declared = webencodings.lookup(file.charset or "")
    if declared and (file.data.isascii() or not _is_utf8(file.data)):
        with suppress(UnicodeError):
            text, _ = webencodings.decode(file.data, declared, errors="strict")
            file = replace(file, data=text.encode(), encoding=encodings.UTF_8)
    return formats.decode(file)


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
