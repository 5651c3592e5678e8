"""The limit: the time that a machine's ceilings allow for a piece of work.

Each step takes the greater of its multiply-adds (weights and attention) over the peak rate for
their number format, and its bytes (weights, and each distinct key and value once) over the memory
rate. In int8, only the weights and their products are int8: attention stays in bfloat16.
"""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from bench.shapes import Shape

ELEMENT_BYTES = {"float32": 4, "bfloat16": 2, "int8": 1}


@dataclass(frozen=True)
class Ceilings:
    float32: float  # Operations a second; a multiply-add is two.
    bfloat16: float
    int8: float
    memory: float  # Bytes a second.

    def highest(self, other: "Ceilings") -> "Ceilings":
        return Ceilings(*map(max, astuple(self), astuple(other)))


@dataclass(frozen=True)
class Step:
    """Tokens that can go through the model together."""

    tokens: int
    logit_rows: int  # Those that also go through the output head.
    attended: int  # The positions that each token sees, summed over the tokens.
    distinct_keys: int  # The positions that any token sees.


def limit_seconds(steps: Iterable[Step], shape: Shape, dtype: str, ceilings: Ceilings) -> float:
    return sum(_step_seconds(step, shape, dtype, ceilings) for step in steps)


def _step_seconds(step: Step, shape: Shape, dtype: str, ceilings: Ceilings) -> float:
    kv_dtype = "bfloat16" if dtype == "int8" else dtype

    products = step.tokens * shape.layer_weights + step.logit_rows * shape.head_weights
    attention = step.attended * shape.layers * 2 * shape.heads * shape.head_dim
    computing = 2 * (products / getattr(ceilings, dtype) + attention / getattr(ceilings, kv_dtype))

    weights = shape.layer_weights + (shape.head_weights if step.logit_rows else 0)
    cache = step.distinct_keys * shape.keys_and_values
    reading = (weights * ELEMENT_BYTES[dtype] + cache * ELEMENT_BYTES[kv_dtype]) / ceilings.memory
    return max(computing, reading)
