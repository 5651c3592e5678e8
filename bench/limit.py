"""The limit: the time that a machine's ceilings allow for a piece of work.

Each step takes the greater of its multiply-adds (weights, attention and recurrence) over the peak
rate for their number format, and its bytes (weights, and each distinct key, value and recurrent
state once) over the memory rate. In int8 and Q4_K_M, only the weights and their products are
integers: attention stays in bfloat16. A recurrence is always float32.
"""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

from bench.shapes import Shape

ELEMENT_BYTES = {"float32": 4, "bfloat16": 2, "int8": 1}


@dataclass(frozen=True)
class Ceilings:
    float32: float  # Operations a second; a multiply-add is two.
    bfloat16: float
    int8: float
    memory: float  # Bytes a second.
    narrow: float = 0  # 8-bit activations times weights of up to 6 bits.

    def highest(self, other: "Ceilings") -> "Ceilings":
        return Ceilings(*map(max, astuple(self), astuple(other)))


@dataclass(frozen=True)
class Span:
    """Positions that a row computes. Its first `shared` are those of a text common to all rows."""

    start: int
    stop: int
    shared: int = 0


@dataclass(frozen=True)
class Step:
    """Tokens that can go through the model together."""

    spans: Sequence[Span]
    logit_rows: int  # The tokens that also go through the output head.

    @property
    def tokens(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    def attended(self, window: int) -> int:
        """The positions that each token sees, summed over the tokens."""
        return sum(_seen(span.stop, window) - _seen(span.start, window) for span in self.spans)

    def distinct_keys(self, window: int) -> int:
        """The positions that any token sees."""
        firsts = [max(0, span.start + 1 - window) for span in self.spans]
        common = max(0, max(span.shared for span in self.spans) - min(firsts))
        own = (s.stop - max(s.shared, first) for s, first in zip(self.spans, firsts, strict=True))
        return common + sum(own)

    @property
    def distinct_states(self) -> int:
        """Those that the rows start from. A text starts from none."""
        forks = {span.start for span in self.spans if 0 < span.start == span.shared}
        return len(forks) + sum(span.start > span.shared for span in self.spans)


def limit_seconds(steps: Iterable[Step], shape: Shape, dtype: str, ceilings: Ceilings) -> float:
    return sum(_step_seconds(step, shape, dtype, ceilings) for step in steps)


def _step_seconds(step: Step, shape: Shape, dtype: str, ceilings: Ceilings) -> float:
    kv_dtype = dtype if dtype == "float32" else "bfloat16"
    rate = max(ceilings.narrow, ceilings.int8) if dtype == "Q4_K_M" else getattr(ceilings, dtype)

    attended = keys = 0
    everything = max(span.stop for span in step.spans)
    for layers, window in (shape.full_layers, everything), (shape.sliding_layers, shape.window):
        attended += layers * step.attended(window)
        keys += layers * step.distinct_keys(window)

    products = step.tokens * shape.layer_weights(shape.chosen)
    products += step.logit_rows * shape.head_weights
    attention = attended * 2 * shape.heads * shape.head_dim
    recurrence = step.tokens * 3 * shape.state  # A key reads it, then it is updated, then a query.
    computing = 2 * (
        products / rate + attention / getattr(ceilings, kv_dtype) + recurrence / ceilings.float32
    )

    # The experts that the tokens can be expected to touch, if each chooses at random.
    touched = shape.experts * (1 - (1 - shape.chosen / shape.experts) ** step.tokens)
    head = shape.head_weights if step.logit_rows else 0
    weights = _weight_bytes(shape, dtype, shape.layer_weights(touched), head)
    cache = keys * 2 * shape.kv_width * ELEMENT_BYTES[kv_dtype]
    cache += step.distinct_states * shape.state * ELEMENT_BYTES["float32"]
    return max(computing, (weights + cache) / ceilings.memory)


def _weight_bytes(shape: Shape, dtype: str, in_layers: float, in_head: int) -> float:
    if dtype != "Q4_K_M":
        return (in_layers + in_head) * ELEMENT_BYTES[dtype]
    # llama.cpp gives Q6_K to the head, and to the values and the MLP's end in these layers.
    count, eighth = shape.layers, shape.layers // 8
    wider = sum(i < eighth or i >= 7 * count // 8 or (i - eighth) % 3 == 2 for i in range(count))
    in_q6_k = wider * shape.hidden * (shape.kv_width + shape.mlp)
    return ((in_layers - in_q6_k) * 144 + (in_q6_k + in_head) * 210) / 256


def _seen(tokens: int, window: int) -> int:
    """The positions that each of a text's first tokens sees, summed."""
    growing = min(tokens, window)
    return growing * (growing + 1) // 2 + (tokens - growing) * window
