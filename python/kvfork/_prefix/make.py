"""The ways to make a prefix: from text, vectors, an adapter or a saved file."""

from pathlib import Path
from typing import Any

from kvfork import _native
from kvfork._prefix.held import HeldPrefix
from kvfork._prefix.origin import DocumentSource, Origin, spelling_check
from kvfork._prefix.prompts import Prompt, PromptText
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work, result_of
from kvfork._text.pieces import Piece, joined
from kvfork._text.tokenizer import Tokenizer


def from_text(
    text: PromptText, progress: Progress, document: DocumentSource | None = None
) -> Work[HeldPrefix]:
    engine, prompt = text.engine, text.encode_to_run()
    earlier = text.prefix.origin if text.prefix and not text.at_start else Origin([], text.bos)
    # BOS alone is still a start, which the next text must not make again.
    pieces = joined([*earlier.pieces, *text.pieces]) or [prompt.token_ids] * bool(prompt.token_ids)
    check = ids_check_of(engine.tokenizer, pieces)
    origin = Origin(pieces, earlier.bos, check, document, document_tokens=prompt.document_tokens)
    with engine.working(progress, "Reading") as bar:
        pending = engine.native.start_prefix(prompt.native(), origin.to_annotation())
        native = yield from result_of(engine.native, pending, bar)
    return HeldPrefix(engine, native, origin)


def from_embeddings(
    engine: Engine, embeddings: Any, after: HeldPrefix | None, progress: Progress
) -> Work[HeldPrefix]:
    from kvfork._input.tensors import as_embeddings  # It needs NumPy, which is slow to import.

    vectors = as_embeddings(embeddings, engine.info.hidden_size)
    origin = Origin([])  # At the start, vectors are a soft prompt: a learned prefix.
    if after is not None and after.origin.pieces:
        pieces = [*after.origin.pieces, [_native.NO_TOKEN] * len(vectors)]
        origin = Origin(pieces, document_tokens=Prompt([], after, len(after)).document_tokens)
    with engine.working(progress, "Reading") as bar:
        earlier = None if after is None else after.native
        pending = engine.native.start_prefix_from_embeddings(
            vectors, earlier, origin.to_annotation()
        )
        native = yield from result_of(engine.native, pending, bar)
    return HeldPrefix(engine, native, origin)


def from_adapter(engine: Engine, folder: Path) -> HeldPrefix:
    origin = Origin([])
    native = engine.native.load_learned_prefix(folder, annotation=origin.to_annotation())
    return HeldPrefix(engine, native, origin)


def from_file(engine: Engine, file: Path, progress: Progress) -> Work[HeldPrefix]:
    with engine.working(progress, "Loading") as bar:
        native = yield from result_of(engine.native, engine.native.start_load_prefix(file), bar)
    origin = Origin.from_annotation(native.annotation, native.tokens, file)
    return HeldPrefix(engine, native, origin)


def ids_check_of(tokenizer: Tokenizer, pieces: list[Piece]) -> int | None:
    ids = [i for piece in pieces if isinstance(piece, list) for i in piece if i >= 0]
    if not ids or not tokenizer.available:
        return None
    return spelling_check(tokenizer.decode(ids, at_start=True))
