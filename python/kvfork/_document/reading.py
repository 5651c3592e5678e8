"""Checks a document's source, and computes it."""

import json
import os

from kvfork._document.layout import Layout
from kvfork._input.arguments import as_flag, as_string, refuse
from kvfork._input.rows import as_one_text
from kvfork._prefix import make
from kvfork._prefix.held import HeldPrefix
from kvfork._prefix.origin import DocumentSource
from kvfork._prefix.prompts import PromptText
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._text.names import is_name
from kvfork._text.pieces import joined
from kvfork.errors import InputError


def refuse_if_name(text: object) -> None:
    """Goes by shape alone: a caller's string is never looked up on disk."""
    if isinstance(text, os.PathLike) or (isinstance(text, str) and is_name(text)):
        raise InputError(
            f"read takes the text itself, and {text!r} is a file's name or a URL; pass what it "
            "holds, such as Path(name).read_text(), or open a saved document with load_document. "
            "To read these very characters, pass literal=True"
        )


def as_source(
    engine: Engine, text: object, instructions: object, template_args: object, thinking: object
) -> DocumentSource:
    content = as_one_text("read", "the document", text)
    if not (content.strip() if isinstance(content, str) else content):
        raise InputError("the document is empty; give the text that the questions are about")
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
    return DocumentSource(
        content,
        None if instructions is None else as_string("instructions", instructions),
        arguments,
        None if thinking is None else as_flag("thinking", thinking),
    )


def read(engine: Engine, source: DocumentSource, progress: Progress) -> HeldPrefix:
    layout, limit = Layout(engine, source), engine.info.context_length
    head = head_of(engine, layout)
    length = len(head.encode_to_run())
    shortest = layout.tail(["a" if engine.tokenizer.available else [0]])
    question = engine.tokenizer.encode(joined(shortest), at_start=False)
    if length + len(question) > limit:
        raise engine.overflow(
            f"the document has {length} tokens as it is laid out, and the shortest question needs "
            f"{len(question)} more, but the model's context holds {limit}; shorten it"
        )
    return make.from_text(head, progress, source)


def head_of(engine: Engine, layout: Layout) -> PromptText:
    # A chat template writes its own BOS.
    return PromptText(engine, layout.head(), bos=False if layout.is_chat else None)
