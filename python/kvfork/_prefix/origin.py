"""What a prefix was made from. It travels with the prefix, as JSON in the file's annotation.

docs/prefix-files.md specifies the fields. Files outlive releases: add fields, and change none.
"""

import json
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from kvfork import _native
from kvfork._input.arguments import as_count, as_flag, as_string, check_data
from kvfork._input.rows import as_text
from kvfork._text.pieces import Piece, Special
from kvfork.errors import PrefixError

T = TypeVar("T")

_VERSION = 1
_PREVIEW_CHARACTERS = 60


@dataclass(frozen=True)
class DocumentSource:
    """The arguments of `Model.read`."""

    text: str | list[int]
    instructions: str | None = None
    template_args: dict[str, Any] = field(default_factory=dict)
    thinking: bool | None = False
    page_starts: tuple[int, ...] = ()
    name: str | None = None


@dataclass(frozen=True)
class Origin:
    pieces: list[Piece]
    """The text, less any BOS that was added. A learned prefix has none: text starts after it."""
    bos: bool | str | None = None
    """The `bos=` that the start of the text was given."""
    ids_check: int | None = None
    """A checksum of what the pieces that are token ids spell, to notice another vocabulary."""
    document: DocumentSource | None = None
    has_old_layout: bool = False
    """The document was saved by release 0.1, which rendered some templates otherwise."""
    document_tokens: int = 0
    """In a prefix that goes on from a document's, how many tokens are the document's."""

    def to_annotation(self) -> str:
        pieces = [{"special": p.spelling} if isinstance(p, Special) else p for p in self.pieces]
        fields = {
            "kvfork": _VERSION,
            "pieces": pieces,
            "bos": None if self.bos is None else bool(self.bos),
            "start_token": self.bos if isinstance(self.bos, str) else None,
            "ids_check": self.ids_check,
            "document": self.document and asdict(self.document),
            "document_tokens": self.document_tokens,
        }
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def from_annotation(cls, annotation: str, token_ids: list[int], file: object) -> "Origin":
        """A file that a C++ program saved, with an annotation of its own, is just its ids."""
        try:
            fields = json.loads(annotation)
            version = fields["kvfork"]
        except (ValueError, TypeError, KeyError, RecursionError):
            return cls([token_ids])
        if version != _VERSION:
            raise PrefixError(
                f"{file} was saved by a newer kvfork: its annotation has version {version}, and "
                f"this release reads {_VERSION}. Upgrade kvfork, or read the text again.",
                "newer",
            )
        try:
            pieces = [_as_piece(piece) for piece in fields["pieces"]]
            saved = fields["document"]
            document = saved and DocumentSource(
                as_text("its text", saved["text"]),
                _optional(as_string, saved["instructions"]),
                dict(saved["template_args"]),
                _optional(as_flag, saved.get("thinking", False)),
                tuple(as_count("a page's start", at) for at in saved.get("page_starts", ())),
                _optional(as_string, saved.get("name")),
            )
            check_data("its annotation", document and document.template_args)
            bos = _optional(as_string, fields.get("start_token")) or _optional(
                as_flag, fields["bos"]
            )
            is_old = bool(saved) and "thinking" not in saved
            inherited = as_count("document_tokens", fields.get("document_tokens", 0))
            return cls(pieces, bos, fields["ids_check"], document or None, is_old, inherited)
        except (TypeError, KeyError, ValueError) as error:
            raise PrefixError(
                f"{file} is damaged: its annotation is malformed. Read the text again.", "damaged"
            ) from error

    def preview(self) -> str:
        pieces = [self.document.text] if self.document else self.pieces
        text = " ".join(piece for piece in pieces if isinstance(piece, str))
        words = " ".join(text.lstrip()[: 10 * _PREVIEW_CHARACTERS].split())
        return "".join(filter(str.isprintable, words))[:_PREVIEW_CHARACTERS]


def stored_origin(file: _native.PrefixFileInfo) -> Origin:
    """The file of a cancelled read has a mark, and then the origin of the whole text."""
    annotation = file.annotation.removeprefix("unfinished\n")
    return Origin.from_annotation(annotation, file.tokens, file.path)


def spelling_check(spelled: str) -> int:
    """For `Origin.ids_check`."""
    return zlib.crc32(spelled.encode())


def _as_piece(saved: Any) -> Piece:
    if isinstance(saved, dict):
        return Special(as_string("a special token", saved["special"]))
    return as_text("a piece", saved)


def _optional(convert: Callable[[str, Any], T], saved: Any) -> T | None:
    return None if saved is None else convert("a field", saved)
