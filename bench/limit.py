"""The limit: the time that a machine's ceilings allow for a piece of work.

Each step takes the greater of its multiply-adds (weights and attention) over the peak rate for
their number format, and its bytes (weights, and each distinct key and value once) over the memory
rate.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from bench.shapes import Shape

ELEMENT_BYTES = {"float32": 4, "bfloat16": 2}


@dataclass(frozen=True)
class Ceilings:
    float32: float  # Operations a second; a multiply-add is two.
    bfloat16: float
    memory: float  # Bytes a second.

    def highest(self, other: "Ceilings") -> "Ceilings":
        return Ceilings(
            max(self.float32, other.float32),
            max(self.bfloat16, other.bfloat16),
            max(self.memory, other.memory),
        )


@dataclass(frozen=True)
class Step:
    """Tokens that can go through the model together."""

    tokens: int
    logit_rows: int  # Those that also go through the output head.
    attended: int  # The positions that each token sees, summed over the tokens.
    distinct_keys: int  # The positions that any token sees.


def limit_seconds(steps: Iterable[Step], shape: Shape, dtype: str, ceilings: Ceilings) -> float:
    operation_rate = {"float32": ceilings.float32, "bfloat16": ceilings.bfloat16}[dtype]
    return sum(
        max(
            2 * _multiply_adds(step, shape) / operation_rate,
            ELEMENT_BYTES[dtype] * _elements_read(step, shape) / ceilings.memory,
        )
        for step in steps
    )


def _multiply_adds(step: Step, shape: Shape) -> int:
    per_attended = shape.layers * 2 * shape.heads * shape.head_dim
    return (
        step.tokens * shape.layer_weights
        + step.logit_rows * shape.head_weights
        + step.attended * per_attended
    )


def _elements_read(step: Step, shape: Shape) -> int:
    head = shape.head_weights if step.logit_rows else 0
    return shape.layer_weights + head + step.distinct_keys * shape.keys_and_values
