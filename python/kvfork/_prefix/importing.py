"""Prefixes from another program's key/value cache."""

from typing import Any

from kvfork import _native
from kvfork._input.arguments import as_token_ids
from kvfork._input.rows import Rows
from kvfork._input.tensors import ForeignCache
from kvfork._prefix import make
from kvfork._prefix.held import HeldPrefix
from kvfork._prefix.origin import Origin
from kvfork._runtime.engine import Engine
from kvfork._text.pieces import Piece
from kvfork.errors import InputError, PrefixError


def import_cache(
    engine: Engine, past_key_values: Any, token_ids: object, attention_mask: object
) -> list[HeldPrefix]:
    engine.refuse_if_hybrid("imported", "make the prefix from its text")
    if engine.info.architecture.startswith("gemma4"):  # The checks below assume one shape.
        raise InputError(
            "keys and values cannot be imported: Gemma 4's differ in shape from layer to layer; "
            "make the prefix from its text"
        )
    cache = ForeignCache(past_key_values, engine.info)
    rows = Rows([None] * cache.rows, single=cache.rows == 1)
    if token_ids is not None:
        given = Rows.of_texts("token_ids", token_ids).items
        rows = Rows(rows.each("token_ids", given), rows.single)
    elif cache.may_have_lost_count():
        raise PrefixError(
            f"past_key_values holds {cache.length} tokens, just what this model's sliding window "
            "keeps of any longer text; pass the cache object, which counts them, or token_ids"
        )
    rows = rows.with_options(attention_mask)

    def import_row(row: int) -> HeldPrefix:
        span = rows.unpadded_span(row, cache.length)
        ids = None if token_ids is None else as_token_ids("token_ids", rows.items[row])
        if ids is not None and len(ids) != cache.length:
            raise InputError(
                f"token_ids has {len(ids)} ids, but past_key_values holds {cache.length} tokens; "
                "the cache from transformers' generate lacks the last token, so leave that out"
            )
        layers, kept = cache.row(row, span), ids[span] if ids else []
        pieces: list[Piece] = [kept or [_native.NO_TOKEN] * (span.stop - span.start)]
        origin = Origin(pieces, ids_check=make.ids_check_of(engine.tokenizer, pieces))
        native = engine.native.import_prefix(layers, kept, annotation=origin.to_annotation())
        return HeldPrefix(engine, native, origin)

    return rows.map(import_row)
