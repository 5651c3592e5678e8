"""Files' names, as text that can be stored and shown."""

import os


def storable(name: str | os.PathLike[str]) -> str:
    """Spells out the bytes that are not UTF-8, as in `caf\\xe9.txt`, so names stay distinct."""
    text = os.fspath(name)
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeError:  # A surrogate that no file system gave.
        return text.encode(errors="backslashreplace").decode()
