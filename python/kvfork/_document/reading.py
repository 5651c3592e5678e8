"""Reads a document, or opens a saved one."""

import json
import os
from pathlib import Path

from kvfork._input.arguments import as_flag, as_string, refuse
from kvfork._input.rows import as_one_text
from kvfork._prefix import make
from kvfork._prefix.origin import DocumentSource
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._text.names import is_name
from kvfork.document import Document
from kvfork.errors import InputError, PrefixError


def refuse_if_name(text: object) -> None:
    """Goes by shape alone: a caller's string is never looked up on disk."""
    if isinstance(text, os.PathLike) or (isinstance(text, str) and is_name(text)):
        raise InputError(
            f"read takes the text itself, and {text!r} is a file's name or a URL; pass what it "
            "holds, such as Path(name).read_text(), or open a saved document with load_document. "
            "To read these very characters, pass model.tokenize(name, bos=False)"
        )


def read(
    engine: Engine,
    text: object,
    *,
    instructions: object = None,
    template_args: object = None,
    thinking: object = False,
    progress: Progress = None,
) -> Document:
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
    source = DocumentSource(
        content,
        None if instructions is None else as_string("instructions", instructions),
        arguments,
        None if thinking is None else as_flag("thinking", thinking),
    )
    return Document(make.from_document(engine, source, progress), source)


def load(engine: Engine, file: Path, recompute: bool, progress: Progress) -> Document:
    prefix = make.from_file(engine, file, recompute, progress)
    source = prefix._origin.document
    if source is None:
        prefix.release()
        raise PrefixError(f"{file} holds a plain prefix, not a document. Open it with load_prefix.")
    document = Document(prefix, source)
    # The keys do not depend on the template, but the questions must go on from what they hold.
    if make.document_head(engine, document._layout).encode().token_ids == prefix.token_ids:
        return document
    with prefix:  # Held meanwhile, so that the tokens that have not changed are not computed.
        if not (recompute or prefix._origin.has_old_layout):
            raise PrefixError(
                f"{file} was made with another chat template, or other settings of the tokenizer. "
                'Read the text again, or pass on_mismatch="recompute".',
                "mismatch",
            )
        return Document(make.from_document(engine, source, progress), source)
