"""Prefixes from another program's key/value cache."""

from typing import Any

from kvfork._input.arguments import as_token_ids
from kvfork._input.rows import Rows, unpadded_span
from kvfork._input.tensors import ForeignCache
from kvfork._prefix import make
from kvfork._runtime.engine import Engine
from kvfork.errors import InputError, PrefixError
from kvfork.prefix import Prefix


def import_cache(
    engine: Engine, past_key_values: Any, token_ids: object, attention_mask: object
) -> Prefix | list[Prefix]:
    cache = ForeignCache(past_key_values, engine.info, engine.sliding_window)
    rows = Rows([None] * cache.rows, single=cache.rows == 1)
    if token_ids is not None:
        rows = Rows(
            rows.each("token_ids", Rows.of_texts("token_ids", token_ids).items), rows.single
        )
    elif cache.may_have_lost_count():
        raise PrefixError(
            f"past_key_values holds {cache.length} tokens, just what this model's sliding window "
            "keeps of any longer text; pass the cache object, which counts them, or token_ids"
        )
    masks = rows.masks(attention_mask)

    def import_row(row: int) -> Prefix:
        span = unpadded_span(masks[row], cache.length)
        ids = None if token_ids is None else as_token_ids("token_ids", rows.items[row])
        if ids is not None and len(ids) != cache.length:
            raise InputError(
                f"token_ids has {len(ids)} ids, but past_key_values holds {cache.length} tokens; "
                "the cache from transformers' generate lacks the last token, so leave that out"
            )
        return make.from_keys_values(engine, cache.row(row, span), ids and ids[span])

    return rows.shape(rows.map(import_row))
