"""Checks a document's source, and computes it."""

import json
import os
from typing import Any

from kvfork._document.layout import Layout
from kvfork._files.reading import read_file
from kvfork._input.arguments import as_count, as_flag, as_string, refuse
from kvfork._input.rows import as_one_text
from kvfork._prefix import make
from kvfork._prefix.held import HeldPrefix
from kvfork._prefix.origin import DocumentSource
from kvfork._prefix.prompts import PromptText
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work
from kvfork._text.names import is_name
from kvfork._text.pieces import joined
from kvfork.errors import InputError
from kvfork.results import FileText


def refuse_if_name(text: object) -> None:
    """Goes by shape alone: a caller's string is never looked up on disk."""
    if isinstance(text, str) and is_name(text):
        raise InputError(
            f"read takes a string for the text itself, and {text!r} is a file's name or a URL; "
            "pass Path(name) for a file, or open a saved document with load_document. "
            "To read these very characters, pass literal=True"
        )


def as_content(given: object) -> DocumentSource:
    """A text, token ids or a file, with no layout yet."""
    if isinstance(given, os.PathLike):
        given = read_file(given)
    if isinstance(given, FileText):
        pages = tuple(as_count("a page's start", start) for start in given.page_starts)
        text, name = as_string("the document", given.text), as_string("name", given.name)
        content = DocumentSource(text, page_starts=pages, name=name)
    else:
        content = DocumentSource(as_one_text("read", "the document", given))
    if not (content.text.strip() if isinstance(content.text, str) else content.text):
        raise InputError("the document is empty; give the text that the questions are about")
    return content


def as_layout(
    engine: Engine, instructions: object, template_args: object, thinking: object
) -> dict[str, Any]:
    """The other fields of a `DocumentSource`."""
    given = engine.chat_template.arguments(template_args)
    try:
        # As they will be after saving, so that a loaded document is laid out just like this one.
        arguments = json.loads(json.dumps(given))
    except (TypeError, ValueError):
        refuse("template_args", template_args, "JSON data, as it is saved with the document")
    if arguments and not engine.chat_template.available:
        raise InputError("template_args is given, but this model has no chat template; drop it")
    if arguments.get("continue_final_message"):
        raise InputError("continue_final_message is for chat, and not for a document; drop it")
    return {
        "instructions": None if instructions is None else as_string("instructions", instructions),
        "template_args": arguments,
        "thinking": None if thinking is None else as_flag("thinking", thinking),
    }


def read(engine: Engine, source: DocumentSource, progress: Progress) -> Work[HeldPrefix]:
    layout, limit = Layout(engine, source), engine.info.context_length
    head = head_of(engine, layout)
    length = len(head.encode_to_run())
    shortest = layout.tail(["a" if engine.tokenizer.available else [0]])
    question = engine.tokenizer.encode(joined(shortest), at_start=False)
    if length + len(question) > limit:
        raise engine.overflow(
            f"the document has {length} tokens as it is laid out, and the shortest question needs "
            f"{len(question)} more, but the model's context holds {limit}; shorten it, or "
            "put it in a library"
        )
    return (yield from make.from_text(head, progress, source))


def head_of(engine: Engine, layout: Layout) -> PromptText:
    # A chat template writes its own BOS.
    return PromptText(engine, layout.head(), bos=False if layout.is_chat else None)
