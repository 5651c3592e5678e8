"""The ways to make a prefix: from text, vectors, a document, an adapter or a saved file."""

import zlib
from pathlib import Path
from typing import Any

from kvfork import _native
from kvfork._document.layout import Layout
from kvfork._prefix.origin import DocumentSource, Origin
from kvfork._prefix.prompts import Prompt, PromptText
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._text.pieces import Piece, Special, joined
from kvfork._text.tokenizer import Tokenizer
from kvfork.errors import ContextOverflow, PrefixError
from kvfork.prefix import Prefix


def from_text(
    engine: Engine, text: PromptText, progress: Progress, document: DocumentSource | None = None
) -> Prefix:
    prompt = text.encode_for(engine.info.context_length)
    earlier = text.prefix._origin if text.prefix and not text.at_start else Origin([], text.bos)
    # BOS alone is still a start, which the next text must not make again.
    pieces = joined([*earlier.pieces, *text.pieces]) or [prompt.token_ids] * bool(prompt.token_ids)
    check = ids_check_of(engine.tokenizer, pieces)
    origin = Origin(pieces, earlier.bos, check, document, document_tokens=prompt.document_tokens)
    with engine.working(progress, "Reading") as bar:
        native = engine.native.prefix(prompt.native(), origin.to_annotation(), bar.update)
    return Prefix(engine, native, origin)


def from_document(engine: Engine, source: DocumentSource, progress: Progress) -> Prefix:
    layout = Layout(engine.tokenizer, engine.chat_template, source)
    limit = engine.info.context_length
    head = document_head(engine, layout)
    length = len(head.encode_for(limit))
    shortest = layout.tail(["a" if engine.tokenizer.available else [0]])
    question = engine.tokenizer.encode(joined(shortest), at_start=False)
    if length + len(question) > limit:
        raise ContextOverflow(
            f"the document has {length} tokens as it is laid out, and the shortest question needs "
            f"{len(question)} more, but the model's context holds {limit}; shorten it"
        )
    return from_text(engine, head, progress, source)


def document_head(engine: Engine, layout: Layout) -> PromptText:
    # A chat template writes its own BOS.
    return PromptText(engine.tokenizer, layout.head(), bos=False if layout.is_chat else None)


def from_embeddings(
    engine: Engine, embeddings: Any, after: Prefix | None, progress: Progress
) -> Prefix:
    from kvfork._input.tensors import as_embeddings

    vectors = as_embeddings(embeddings, engine.info.hidden_size)
    origin = Origin([])  # At the start, vectors are a soft prompt: a learned prefix.
    if after is not None and after._origin.pieces:
        pieces = [*after._origin.pieces, [_native.NO_TOKEN] * len(vectors)]
        origin = Origin(pieces, document_tokens=Prompt([], after, len(after)).document_tokens)
    with engine.working(progress, "Reading") as bar:
        native = engine.native.prefix_from_embeddings(
            vectors,
            None if after is None else after._native,
            annotation=origin.to_annotation(),
            watcher=bar.update,
        )
    return Prefix(engine, native, origin)


def from_keys_values(engine: Engine, layers: list[Any], token_ids: list[int] | None) -> Prefix:
    length = layers[0][0].shape[1]
    pieces: list[Piece] = [token_ids or [_native.NO_TOKEN] * length]
    origin = Origin(pieces, ids_check=ids_check_of(engine.tokenizer, pieces))
    native = engine.native.import_prefix(layers, token_ids or [], annotation=origin.to_annotation())
    return Prefix(engine, native, origin)


def from_adapter(engine: Engine, folder: Path) -> Prefix:
    origin = Origin([])
    native = engine.native.load_learned_prefix(folder, annotation=origin.to_annotation())
    return Prefix(engine, native, origin)


def from_file(engine: Engine, file: Path, recompute: bool, progress: Progress) -> Prefix:
    try:
        with engine.working(progress, "Loading") as bar:
            native = engine.native.load_prefix(file, bar.update)
    except PrefixError as error:
        if error.kind != "mismatch" or not recompute:
            raise
        return _recomputed(engine, file, progress)
    return Prefix(engine, native, Origin.from_annotation(native.annotation, native.tokens, file))


def _recomputed(engine: Engine, file: Path, progress: Progress) -> Prefix:
    """Goes back to the saved text, not to its ids: the tokenizer may be another, too."""
    saved = _native.inspect_prefix_file(file)
    origin = Origin.from_annotation(saved.annotation, saved.tokens, file)
    if obstacle := _obstacle(engine.tokenizer, origin, saved.tokens):
        raise PrefixError(
            f"{file} was made with another model, and cannot be recomputed: {obstacle}. Make the "
            f"prefix again, or load it with {saved.model}.",
            "mismatch",
        )
    if origin.document is not None:
        return from_document(engine, origin.document, progress)
    return from_text(engine, PromptText(engine.tokenizer, origin.pieces, bos=origin.bos), progress)


def _obstacle(tokenizer: Tokenizer, origin: Origin, token_ids: list[int]) -> str | None:
    if _native.NO_TOKEN in token_ids:
        return "it holds learned or imported positions, which no text stands for"
    if origin.ids_check not in (None, ids_check_of(tokenizer, origin.pieces)):
        return "it was made from token ids, which this model's tokenizer reads otherwise"
    start = [Special(origin.bos)] if isinstance(origin.bos, str) else []
    for piece in [] if origin.document else [*start, *origin.pieces]:
        if isinstance(piece, Special) and tokenizer.special_id(piece) is None:
            return f"this model's tokenizer has no special token {piece.spelling}"
    return None


def ids_check_of(tokenizer: Tokenizer, pieces: list[Piece]) -> int | None:
    ids = [i for piece in pieces if isinstance(piece, list) for i in piece if i >= 0]
    if not ids or not tokenizer.available:
        return None
    return zlib.crc32(tokenizer.decode(ids, at_start=True).encode())
