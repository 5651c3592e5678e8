"""The one place where a user's file becomes text."""

import os
import re
import stat
from pathlib import Path

from kvfork._files import binary, formats
from kvfork._files.limits import MAX_FILE_BYTES
from kvfork._files.names import storable
from kvfork._input.arguments import as_path, as_string, check_size, refuse
from kvfork._input.limits import MAX_TEXT_CHARACTERS
from kvfork._report.warnings import warn_caller
from kvfork.errors import InputError
from kvfork.results import FileText

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def read_file(
    file: str | os.PathLike[str] | bytes, *, name: str | None = None, encoding: str | None = None
) -> FileText:
    """The text of a PDF, a Word document (.docx), HTML, an email (.eml), Markdown or plain text.

    `file` is a path, or a file's bytes, which need a `name` such as "lease.pdf". `encoding` is
    for text that does not declare its own. A file that cannot be read raises InputError, and a
    part that cannot, such as a scanned page, is named in a warning.
    """
    text, doubts = read_with_doubts(file, name=name, encoding=encoding)
    for doubt in doubts:
        warn_caller(doubt)
    return text


def read_with_doubts(
    file: str | os.PathLike[str] | bytes, *, name: str | None = None, encoding: str | None = None
) -> tuple[FileText, list[str]]:
    """As `read_file`, but gives back its warnings, for a user who would not see them."""
    if name is not None and not (isinstance(name, str) and name):
        refuse("name", name, 'a name such as "lease.pdf"')
    _check_encoding(encoding)
    if isinstance(file, bytes | bytearray | memoryview):
        if name is None:
            raise InputError('a file\'s bytes need its name: add one, as in name="lease.pdf"')
        label, data = storable(name), bytes(file)
        _check_bytes(label, len(data))
    else:
        path = as_path("file", file)
        label, data, name = storable(path), file_bytes(path), name or path.name
    if not data:
        raise InputError(f"{label} is empty, so it has no text in it; save or copy it again")

    reading = _read(formats.File(label, data, formats.format_of(label, data), encoding))
    if not reading.text.strip():
        raise InputError(f"{label} has no text in it; give a file that has some")
    check_size(label, len(reading.text), MAX_TEXT_CHARACTERS, "characters", "split it")
    text = _UNSTORABLE.sub("\ufffd", reading.text)
    return FileText(storable(name), text, reading.page_starts), reading.doubts


def file_bytes(path: Path) -> bytes:
    label = storable(path)
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            os.scandir(path).close()  # It may be one that `files_in` could not open.
            raise InputError(f"{label} is a folder: name a file in it, or put it in a library")
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{label} is a pipe or a device: save what it gives as a file")
        _check_bytes(label, status.st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{label}: {error.strerror}; check its path and permissions") from None


def is_plain_text(path: Path) -> bool:
    """Whether a file is to be taken as it is written. A pipe is, as a look would use it up."""
    try:
        if not path.is_file():
            return True
        with path.open("rb") as file:
            head = file.read(formats.HEAD_BYTES)
    except OSError:
        return True  # Whatever opens it next says why.
    return not binary.recognise(head) and formats.format_of(path.name, head) == "text"


def _read(file: formats.File) -> formats.Reading:
    if file.format == "text":
        return formats.decode(file)
    from kvfork._files import workers

    return workers.read(file)


def _check_bytes(label: str, count: int) -> None:
    check_size(label, count, MAX_FILE_BYTES, "bytes", "split it")


def _check_encoding(encoding: str | None) -> None:
    if encoding is not None:
        try:
            "a".encode(as_string("encoding", encoding))
        except (LookupError, ValueError):
            refuse("encoding", encoding, 'the name of one, such as "cp1251"')
