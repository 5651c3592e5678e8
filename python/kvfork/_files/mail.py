"""Reads an email: who and when, then its body and its attachments."""

import codecs
import email
import email.errors
import email.policy
from collections.abc import Callable, Iterator
from dataclasses import replace
from email.message import EmailMessage
from typing import cast

from kvfork._files import formats
from kvfork._files.formats import File, Reading
from kvfork._files.names import storable
from kvfork.errors import InputError

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_BODIES: dict[str, formats.Format] = {"text/plain": "text", "text/html": "html"}
_BROKEN = (email.errors.CloseBoundaryNotFoundDefect, email.errors.StartBoundaryNotFoundDefect)


def read(file: File, read_part: Callable[[File], Reading]) -> Reading:
    data = file.data.removeprefix(codecs.BOM_UTF8).lstrip()
    message = email.message_from_bytes(data, policy=email.policy.default)
    if not any(header in message for header in _HEADERS):
        raise InputError(
            f"{file.label} is not an email, as it has no From, To, Date or Subject: save it from "
            "the mail program again, or name it .txt if it is plain text"
        )
    mail = _Mail(file, read_part)
    return Reading("\n\n".join(filter(None, mail.message(message))), doubts=mail.doubts)


class _Mail:
    def __init__(self, file: File, read_part: Callable[[File], Reading]) -> None:
        self._file, self._read_part = file, read_part
        self.doubts: list[str] = []

    def message(self, message: EmailMessage) -> Iterator[str]:
        yield "\n".join(
            f"{header}: {storable(' '.join(value.split()))}"
            for header in _HEADERS
            for value in message.get_all(header, ())
        )
        yield from self._part(message, with_body=True)

    def _part(self, part: EmailMessage, with_body: bool) -> Iterator[str]:
        kind = part.get_content_type()
        if any(isinstance(defect, _BROKEN) for defect in part.defects):
            self.doubts.append(f"{self._file.label} is cut short or damaged, and may lack a part")
        if part.is_multipart():
            inner = cast(list[EmailMessage], part.get_payload())
            if kind in ("message/rfc822", "message/global"):
                yield "Attached email:"
                yield from self.message(inner[0])
                return
            # The versions that are passed over may still hold attachments.
            best = max(inner, key=_merit, default=None) if kind.endswith("/alternative") else None
            for each in inner:
                yield from self._part(each, with_body and (best is None or each is best))
        elif kind not in _BODIES or part.is_attachment() or part.get_filename():
            yield self._attachment(part)
        elif with_body:
            yield self._text(part, self._file.label, _BODIES[kind])

    def _attachment(self, part: EmailMessage) -> str:
        kind = part.get_content_type()
        name = storable(" ".join((part.get_filename() or kind).split()))
        label = f"{self._file.label}: its attachment {name}"
        try:
            text = self._text(part, label, _BODIES.get(kind), name)
        except InputError as error:
            if part.is_attachment() or not kind.startswith("image/"):  # Not a logo in the body.
                self.doubts.append(str(error))
            return f"Attachment, not read: {name}"
        return f"Attachment: {name}\n\n{text}".rstrip()

    def _text(
        self, part: EmailMessage, label: str, stated: formats.Format | None, name: str = ""
    ) -> str:
        data = cast(bytes, part.get_payload(decode=True))
        found = formats.format_of(name, data) if name else "text"
        file = replace(
            self._file,
            label=label,
            data=data,
            format=stated if stated and found == "text" else found,
            charset=part.get_content_charset(),
        )
        reading = self._read_part(file)
        self.doubts += reading.doubts
        return reading.text.strip("\n")


def _merit(version: EmailMessage) -> tuple[bool, bool]:
    """Plain text, unless it is blank; or else HTML, which may lie among its pictures."""
    kind = version.get_content_type()
    is_plain = kind == "text/plain" and bool(cast(bytes, version.get_payload(decode=True)).strip())
    return is_plain, kind == "text/html" or version.is_multipart()
