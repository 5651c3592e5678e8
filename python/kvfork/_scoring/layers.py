"""Layers are numbered as transformers numbers its `hidden_states`."""

from kvfork._input.arguments import plain, refuse
from kvfork._runtime.engine import Engine


def as_layer(engine: Engine, name: str, value: object) -> int:
    """From 0, the embeddings, to the number of layers."""
    layer, last = plain(value), engine.info.layers
    if type(layer) is not int or not -last - 1 <= layer <= last:
        wanted = f"from 0, the embeddings, to {last}, or counted back from -1 to {-last - 1}"
        refuse(name, layer, wanted)
    return int(layer % (last + 1))


def as_lens(engine: Engine, layer: object) -> int | None:
    return None if layer is None else as_layer(engine, "layer", layer)
