"""Reads a document, or opens a saved one."""

import json
from pathlib import Path

from kvfork import _prefixes
from kvfork._arguments import as_string, refuse
from kvfork._engine import Engine
from kvfork._origin import DocumentSource
from kvfork._progress import Progress
from kvfork._rows import as_one_text
from kvfork._text.chat import as_template_args
from kvfork.document import Document
from kvfork.errors import InputError, PrefixError


def read(
    engine: Engine, text: object, instructions: object, template_args: object, progress: Progress
) -> Document:
    content = as_one_text("read", "the document", text)
    if not (content.strip() if isinstance(content, str) else content):
        raise InputError("the document is empty; give the text that the questions are about")
    given = as_template_args(template_args)
    try:
        # As they will be after saving, so that a loaded document is laid out just like this one.
        arguments = json.loads(json.dumps(given))
    except (TypeError, ValueError):
        refuse("template_args", template_args, "JSON data, as it is saved with the document")
    if arguments and not engine.chat_template.available:
        raise InputError("template_args is given, but this model has no chat template; drop it")
    source = DocumentSource(
        content,
        None if instructions is None else as_string("instructions", instructions),
        arguments,
    )
    return Document(_prefixes.from_document(engine, source, progress), source)


def load(engine: Engine, file: Path, recompute: bool, progress: Progress) -> Document:
    prefix = _prefixes.from_file(engine, file, recompute, progress)
    source = prefix._origin.document
    if source is None:
        prefix.release()
        raise PrefixError(f"{file} holds a plain prefix, not a document. Open it with load_prefix.")
    document = Document(prefix, source)
    # The keys do not depend on the template, but the questions must go on from what they hold.
    if document._layout.head() == prefix._origin.pieces:
        return document
    prefix.release()
    if not recompute:
        raise PrefixError(
            f"{file} was made with another chat template. Read the text again, or pass "
            'on_mismatch="recompute".',
            "mismatch",
        )
    return Document(_prefixes.from_document(engine, source, progress), source)
