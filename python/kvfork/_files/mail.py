"""Reads an email: who and when, then its body and its attachments."""

import base64
import codecs
import email
import email.errors
import email.policy
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from email.headerregistry import HeaderRegistry, UnstructuredHeader
from email.message import EmailMessage
from typing import Any, cast

from kvfork._files import formats
from kvfork._files.formats import File, Reading
from kvfork._files.names import storable
from kvfork.errors import InputError

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_BODIES: dict[str, formats.Format] = {"text/plain": "text", "text/html": "html"}
_BROKEN = (
    email.errors.CloseBoundaryNotFoundDefect,
    email.errors.StartBoundaryNotFoundDefect,
    email.errors.InvalidBase64CharactersDefect,
    email.errors.InvalidBase64LengthDefect,
    email.errors.InvalidBase64PaddingDefect,
)
_EMAILS = ("message/rfc822", "message/global")
_ENCODED_EMAIL = "application/x-encoded-email"
_PAGE_PARTS = re.compile(r"text/css|.*/(x-)?javascript|font/.*")  # Of a saved page.
_PLAIN_WORTH = 2  # Plain text is a stub if the HTML has more than this many times as much.
_LINK = re.compile(r"https?://\S+")


class _Part(EmailMessage):
    def get_content_type(self) -> str:
        """The parser would take an attached email's base64 for its body."""
        kind, coding = super().get_content_type(), self.get("Content-Transfer-Encoding", "")
        is_encoded = coding.strip().lower() in ("base64", "quoted-printable")
        return _ENCODED_EMAIL if kind in _EMAILS and is_encoded else kind


def _parse(data: bytes) -> EmailMessage:
    headers = HeaderRegistry()
    for header in _HEADERS:  # Parsing an address or a date rewrites any that is not standard.
        headers.map_to_type(header, cast(Any, UnstructuredHeader))
    policy = email.policy.default.clone(header_factory=headers)
    return email.message_from_bytes(
        data.removeprefix(codecs.BOM_UTF8).lstrip(), _Part, policy=policy
    )


def _content(part: EmailMessage) -> bytes:
    data = cast(bytes, part.get_payload(decode=True))
    if any(isinstance(each, email.errors.InvalidBase64LengthDefect) for each in part.defects):
        # It comes back undecoded if it was cut one letter into a group of four.
        letters = re.sub(rb"[^A-Za-z0-9+/]", b"", data)
        return base64.b64decode(letters[: len(letters) // 4 * 4])
    return data


def read(file: File, read_part: Callable[[File], Reading]) -> Reading:
    message = _parse(file.data)
    if not any(header in message for header in (*_HEADERS, "MIME-Version")):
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
        inner = cast(list[EmailMessage], part.get_payload()) if part.is_multipart() else []
        if kind in (*_EMAILS, _ENCODED_EMAIL):
            yield "Attached email:"
            yield from self.message(inner[0] if inner else _parse(_content(part)))
        elif inner:
            # The versions that are passed over may still hold attachments.
            best = max(inner, key=self._merit) if kind.endswith("/alternative") else None
            for each in inner:
                yield from self._part(each, with_body and (best is None or each is best))
        elif kind in _BODIES and not (part.is_attachment() or part.get_filename()):
            if with_body:
                yield self._text(part, self._file.label, _BODIES[kind])
        elif part.is_attachment() or not _PAGE_PARTS.fullmatch(kind):
            yield self._attachment(part)
        if any(isinstance(defect, _BROKEN) for defect in part.defects):  # Some show in decoding.
            self.doubts.append(f"{self._file.label} is cut short or damaged, and may lack a part")

    def _merit(self, version: EmailMessage) -> tuple[int, bool]:
        """Plain text, unless it is a stub; or else HTML, which may lie among its pictures."""
        if (body := cast(EmailMessage | None, version.get_body(("html", "plain")))) is None:
            return 0, False
        stated = _BODIES[body.get_content_type()]
        try:
            text = _Mail(self._file, self._read_part)._text(body, self._file.label, stated)
        except InputError:
            text = _content(body).decode("latin-1") * (stated == "text")  # Its error is wanted.
        size = len("".join(_LINK.sub("-", text).split()))
        return size * (_PLAIN_WORTH if stated == "text" else 1), stated == "html"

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
        data = _content(part)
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
