"""The sizes of the benchmark's models."""

from dataclasses import dataclass, replace

DELTA_HEAD = 128  # The width of a DeltaNet head's keys, and of its values.


@dataclass(frozen=True)
class Shape:
    """A transformer whose output head is its embedding."""

    name: str
    layers: int
    hidden: int
    mlp: int  # Of each expert, if there are several.
    heads: int
    kv_heads: int
    vocab: int
    head_dim: int = 64
    family: str = "llama"  # Its `model_type`.
    # The last layer of each period attends to everything. The others slide, or are DeltaNet.
    period: int = 1
    window: int = 0
    delta_heads: int = 0
    experts: int = 1
    chosen: int = 1

    @property
    def full_layers(self) -> int:
        return self.layers // self.period

    @property
    def sliding_layers(self) -> int:
        return self.layers - self.full_layers if self.window else 0

    @property
    def delta_layers(self) -> int:
        return self.layers - self.full_layers - self.sliding_layers

    @property
    def query_width(self) -> int:
        """Qwen3.5 makes a gate with each query."""
        return (2 if self.family == "qwen3_5_text" else 1) * self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    def layer_weights(self, experts: float) -> float:
        """The elements of all the layers' matrices, with that many of each layer's experts."""
        attention = self.query_width + 2 * self.kv_width + self.heads * self.head_dim
        delta = self.delta_heads * (5 * DELTA_HEAD + 2)
        mixers = (self.layers - self.delta_layers) * attention + self.delta_layers * delta
        router = self.experts if self.experts > 1 else 0
        mlp = router + experts * (2 if self.family == "gpt2" else 3) * self.mlp
        return self.hidden * (mixers + self.layers * mlp)

    @property
    def head_weights(self) -> int:
        return self.vocab * self.hidden

    @property
    def keys_and_values(self) -> int:
        """The elements that one token adds to the cache."""
        return (self.layers - self.delta_layers) * 2 * self.kv_width

    @property
    def state(self) -> int:
        """The elements of one row's recurrent state."""
        return self.delta_layers * self.delta_heads * DELTA_HEAD**2


LLAMA_1B = Shape("llama-1b", layers=16, hidden=2048, mlp=8192, heads=32, kv_heads=8, vocab=128256)
LLAMA_3B = replace(LLAMA_1B, name="llama-3b", layers=28, hidden=3072, heads=24, head_dim=128)
# A sixteenth of the 1B in every kind of work, for runs that are only compared with each other.
LLAMA_SLICE = replace(LLAMA_1B, name="llama-1b-slice", layers=1, vocab=8016)
# Narrow enough to read 50,000 tokens in seconds, yet too large for the processor's caches.
LLAMA_SMALL = replace(
    LLAMA_1B, name="llama-small", layers=4, hidden=512, mlp=2048, heads=8, kv_heads=2
)
TINY = Shape("tiny", layers=2, hidden=64, mlp=128, heads=2, kv_heads=1, vocab=256, head_dim=32)
GPT2 = Shape(
    "gpt2", layers=12, hidden=768, mlp=3072, heads=12, kv_heads=12, vocab=50257, family="gpt2"
)
GEMMA3 = Shape(  # Gemma 3 1B.
    "gemma3",
    layers=26,
    hidden=1152,
    mlp=6912,
    heads=4,
    kv_heads=1,
    vocab=262144,
    head_dim=256,
    family="gemma3_text",
    period=6,
    window=512,
)
QWEN3_5 = Shape(  # Qwen3.5 0.8B.
    "qwen3.5",
    layers=24,
    hidden=1024,
    mlp=3584,
    heads=8,
    kv_heads=2,
    vocab=248320,
    head_dim=256,
    family="qwen3_5_text",
    period=4,
    delta_heads=16,
)
MOE = Shape(  # The sizes of Granite 3.1 1B-A400M.
    "moe",
    layers=24,
    hidden=1024,
    mlp=512,
    heads=16,
    kv_heads=8,
    vocab=49152,
    family="qwen3_moe",
    experts=32,
    chosen=8,
)
FAMILIES = (GEMMA3, QWEN3_5, MOE)


def cut(shape: Shape, suffix: str, **sizes: int) -> Shape:
    """One period of its layers, which is the least that has each kind."""
    return replace(shape, name=f"{shape.name}-{suffix}", layers=shape.period, **sizes)
