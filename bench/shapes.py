"""The sizes of the benchmark's models."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Shape:
    """A transformer whose output head is its embedding."""

    name: str
    layers: int
    hidden: int
    mlp: int
    heads: int
    kv_heads: int
    vocab: int
    gated: bool = True

    @property
    def head_dim(self) -> int:
        return self.hidden // self.heads

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def layer_weights(self) -> int:
        """The elements of all the layers' matrices."""
        attention = 2 * self.hidden + 2 * self.kv_width
        mlp = (3 if self.gated else 2) * self.mlp
        return self.layers * self.hidden * (attention + mlp)

    @property
    def head_weights(self) -> int:
        return self.vocab * self.hidden

    @property
    def keys_and_values(self) -> int:
        """The elements that one token adds to the cache."""
        return self.layers * 2 * self.kv_width


LLAMA_1B = Shape("llama-1b", layers=16, hidden=2048, mlp=8192, heads=32, kv_heads=8, vocab=128256)
LLAMA_3B = Shape("llama-3b", layers=28, hidden=3072, mlp=8192, heads=24, kv_heads=8, vocab=128256)
# A sixteenth of the 1B in every kind of work, for runs that are only compared with each other.
LLAMA_SLICE = replace(LLAMA_1B, name="llama-1b-slice", layers=1, vocab=8016)
# Narrow enough to read 50,000 tokens in seconds, yet too large for the processor's caches.
LLAMA_SMALL = replace(
    LLAMA_1B, name="llama-small", layers=4, hidden=512, mlp=2048, heads=8, kv_heads=2
)
TINY = Shape("tiny", layers=2, hidden=64, mlp=128, heads=2, kv_heads=1, vocab=256)
GPT2 = Shape(
    "gpt2", layers=12, hidden=768, mlp=3072, heads=12, kv_heads=12, vocab=50257, gated=False
)
