"""What the catalogue holds of a document."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kvfork._prefix.origin import DocumentSource, spelling_check

NO_OWNER = ""
"""The owner of what was uploaded without a key."""

OWNER_NAME = re.compile(r"\w[\w.@-]{0,63}")
OWNER_NAME_RULE = "up to 64 letters, digits and _.@- that start with a letter or a digit"

_PREVIEW_CHARACTERS = 80


@dataclass(frozen=True)
class Source(DocumentSource):
    """All that it takes for any model to read a document again."""

    @cached_property
    def digest(self) -> str:
        """Catalogues hold it, so it cannot change."""
        pages = [self.page_starts] if self.page_starts else []
        return _sha256([self.text, self.instructions, self.template_args, self.thinking, *pages])

    def ids_check(self, decode: Callable[[list[int]], str]) -> int | None:
        """For `Entry.ids_check`. It is the prefix file's, from which a JSON record gets its own."""
        return None if isinstance(self.text, str) else spelling_check(decode(self.text))

    def preview(self) -> str:
        start = self.text[: 10 * _PREVIEW_CHARACTERS] if isinstance(self.text, str) else ""
        return " ".join(start.split())[:_PREVIEW_CHARACTERS]


@dataclass(frozen=True)
class Entry:
    """What a listing shows. An id is unique among its owner's."""

    owner: str
    id: str
    name: str | None
    created: int
    tokens: int
    """For the model that read it last."""
    nbytes: int
    """Of its source."""
    digest: str
    preview: str
    ids_check: int | None
    """For a text of token ids, the CRC-32 of what they spell, to notice another vocabulary."""


class SourceFile(NamedTuple):
    """The file that a library read a document from."""

    path: bytes
    digest: str


class Kept(NamedTuple):
    entry: Entry
    source: Source
    file: SourceFile | None = None


def describe(owner: str, name: str | None, source: Source, created: int) -> Entry:
    """The entry of a source that no model has read yet."""
    parts = [source.text, source.instructions, source.template_args]
    content = "".join(x if isinstance(x, str) else json.dumps(x) for x in parts if x)
    return Entry(
        owner=owner,
        id=id_from(source.digest, name),
        name=name,
        created=created,
        tokens=0,
        nbytes=len(content.encode(errors="surrogatepass")),
        digest=source.digest,
        preview=source.preview(),
        ids_check=None,
    )


def id_from(digest: str, name: str | None) -> str:
    return "doc-" + _sha256([digest, name])[:24]


def show_owner(owner: str) -> str:
    """As commands print and take it. The hash of a key that has no name is cut short."""
    return owner[:12] if re.fullmatch("[0-9a-f]{32}", owner) else owner or "-"


def _sha256(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()
