"""Vectors and key/value caches from NumPy, torch and transformers, importing only the first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvfork import _native
from kvfork._input.arguments import is_list, refuse
from kvfork.errors import InputError, PrefixError

Floats = NDArray[np.float32]

_CACHE = "a transformers cache, or a (keys, values) pair for each layer"


def as_floats(name: str, tensor: Any) -> Floats:
    if hasattr(tensor, "detach"):  # NumPy has no bfloat16, so torch does the widening.
        tensor = tensor.detach().cpu().float().numpy()
    try:
        return np.ascontiguousarray(tensor, np.float32)
    except (TypeError, ValueError):
        refuse(name, tensor, "an array of numbers")


def as_embeddings(tensor: Any, hidden_size: int) -> Floats:
    given = as_floats("embeddings", tensor)
    vectors = given[0] if given.ndim == 3 and len(given) == 1 else given
    if vectors.ndim != 2 or vectors.shape[1] != hidden_size or len(vectors) == 0:
        raise PrefixError(
            f"embeddings has shape {list(given.shape)}, but this model takes "
            f"[n, {hidden_size}], with n of 1 or more"
        )
    return vectors


class ForeignCache:
    """Another program's keys and values: for each layer, two [rows, kv_heads, tokens, head_dim]."""

    def __init__(self, cache: Any, info: _native.ModelInfo) -> None:
        self._layers = _layers_of(cache)
        self._window = info.sliding_window
        shapes = [tuple(tensor.shape) for layer in self._layers for tensor in layer]
        self.rows: int = shapes[0][0] if shapes[0] else 0
        for shape in shapes:
            fits = len(shape) == 4 and shape[:2] + shape[3:] == (
                self.rows,
                info.kv_heads,
                info.head_dim,
            )
            if not fits or len(self._layers) != info.layers:
                raise PrefixError(
                    f"past_key_values has {len(self._layers)} layers of shape {list(shape)}, but "
                    f"this model has {info.layers} layers of shape "
                    f"[rows, {info.kv_heads}, tokens, {info.head_dim}]; use a cache of this model"
                )
        held = {shape[2] for shape in shapes}
        # A cache object counts its tokens: a static one holds more, and a sliding one fewer.
        self._counted = hasattr(cache, "get_seq_length")
        self.length: int = int(cache.get_seq_length()) if self._counted else max(held)
        if min(held) < self.length:
            raise PrefixError(
                f"a layer of past_key_values holds only {min(held)} of its {self.length} tokens, "
                "as a sliding window leaves it; run the model with past_key_values=DynamicCache(), "
                "which keeps them all"
            )

    def may_have_lost_count(self) -> bool:
        """Whether these could be the last tokens of a longer text, at unknown positions."""
        return not self._counted and self._window == self.length + 1

    def row(self, row: int, span: slice) -> list[tuple[Floats, Floats]]:
        """For each layer, two [kv_heads, tokens, head_dim]."""
        if span.start == span.stop:
            raise InputError("past_key_values holds no tokens; run the model with use_cache=True")
        return [
            (as_floats("keys", keys[row, :, span]), as_floats("values", values[row, :, span]))
            for keys, values in self._layers
        ]


def _layers_of(cache: Any) -> list[tuple[Any, Any]]:
    try:
        if hasattr(cache, "layers"):
            pairs = [(layer.keys, layer.values) for layer in cache.layers]
        elif hasattr(cache, "key_cache"):  # transformers before 4.54
            pairs = list(zip(cache.key_cache, cache.value_cache, strict=True))
        else:
            pairs = [(layer[0], layer[1]) for layer in cache] if is_list(cache) else []
    except (AttributeError, LookupError, TypeError, ValueError):
        pairs = []
    if not pairs or not all(hasattr(tensor, "shape") for pair in pairs for tensor in pair):
        refuse("past_key_values", cache, f"{_CACHE}, with some tokens in it")
    return pairs
