"""Opens a saved prefix or document, and computes it again if another model made it."""

from pathlib import Path

from kvfork import _native
from kvfork._document import reading
from kvfork._document.layout import Layout
from kvfork._input.arguments import as_choice
from kvfork._prefix import make
from kvfork._prefix.held import HeldPrefix
from kvfork._prefix.origin import Origin
from kvfork._prefix.prompts import PromptText
from kvfork._report.progress import Progress
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work
from kvfork._text.pieces import Special
from kvfork._text.tokenizer import Tokenizer
from kvfork.errors import PrefixError


def load_prefix(
    engine: Engine, file: Path, on_mismatch: str, progress: Progress
) -> Work[HeldPrefix]:
    as_choice("on_mismatch", on_mismatch, "error", "recompute")
    try:
        return (yield from make.from_file(engine, file, progress))
    except PrefixError as error:
        if error.kind != "mismatch" or on_mismatch == "error":
            raise
    # From the saved text, not from its ids: the tokenizer may be another, too.
    saved = _native.inspect_prefix_file(file)
    origin = Origin.from_annotation(saved.annotation, saved.tokens, file)
    if obstacle := _obstacle(engine.tokenizer, origin, saved.tokens):
        raise PrefixError(
            f"{file} was made with another model, and cannot be recomputed: {obstacle}. Make the "
            f"prefix again, or load it with {saved.model}.",
            "mismatch",
        )
    if origin.document is not None:
        return (yield from reading.read(engine, origin.document, progress))
    return (yield from make.from_text(PromptText(engine, origin.pieces, bos=origin.bos), progress))


def load_document(
    engine: Engine, file: Path, on_mismatch: str, progress: Progress
) -> Work[HeldPrefix]:
    held = yield from load_prefix(engine, file, on_mismatch, progress)
    if (source := held.origin.document) is None:
        held.native.release()
        raise PrefixError(f"{file} holds a plain prefix, not a document. Open it with load_prefix.")
    # The keys do not depend on the template, but the questions must go on from what they hold.
    if reading.head_of(engine, Layout(engine, source)).tokens.token_ids == held.native.tokens:
        return held
    try:
        if on_mismatch == "error" and not held.origin.has_old_layout:
            raise PrefixError(
                f"{file} was made with another chat template, or other settings of the tokenizer. "
                'Read the text again, or pass on_mismatch="recompute".',
                "mismatch",
            )
        return (yield from reading.read(engine, source, progress))
    finally:
        held.native.release()  # Only now, so that tokens that have not changed are not computed.


def _obstacle(tokenizer: Tokenizer, origin: Origin, token_ids: list[int]) -> str | None:
    if _native.NO_TOKEN in token_ids:
        return "it holds learned or imported positions, which no text stands for"
    if origin.ids_check not in (None, make.ids_check_of(tokenizer, origin.pieces)):
        return "it was made from token ids, which this model's tokenizer reads otherwise"
    start = [Special(origin.bos)] if isinstance(origin.bos, str) else []
    for piece in [] if origin.document else [*start, *origin.pieces]:
        if isinstance(piece, Special) and tokenizer.special_id(piece) is None:
            return f"this model's tokenizer has no special token {piece.spelling}"
    return None
