"""The sizes of the timed work, and the fewest steps that it could take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.limit import Step

DOCUMENT_TOKENS = 5000
LONG_TOKENS = 50_000


@dataclass(frozen=True)
class Reading:
    tokens: int

    def steps(self) -> Iterator[Step]:
        yield Step(self.tokens, 0, _triangle(self.tokens), self.tokens)


@dataclass(frozen=True)
class Generating:
    """Rows that follow one cached prefix, which may be empty."""

    prompt_tokens: Sequence[int]
    new_tokens: Sequence[int]
    prefix_tokens: int = 0

    def steps(self) -> Iterator[Step]:
        prefix, prompts = self.prefix_tokens, self.prompt_tokens
        attended = sum(prefix * length + _triangle(length) for length in prompts)
        yield Step(sum(prompts), len(prompts), attended, prefix + sum(prompts))

        rows = list(zip(prompts, self.new_tokens, strict=True))
        for generated in range(1, max(self.new_tokens)):
            own = [length + generated for length, wanted in rows if generated < wanted]
            yield Step(len(own), len(own), prefix * len(own) + sum(own), prefix + sum(own))


@dataclass(frozen=True)
class Branching:
    """A text with one-token candidates after each of its positions, and the logits after each."""

    positions: int
    candidates: int

    def steps(self) -> Iterator[Step]:
        # The text's own logits give the candidates' probabilities.
        tokens = self.positions * (1 + self.candidates)
        text = _triangle(self.positions)
        yield Step(tokens, tokens, text + self.candidates * (text + self.positions), tokens)


def ask(questions: int) -> Generating:
    lengths = [8 + 7 * i % 17 for i in range(questions)]
    return Generating(lengths, [32] * questions, DOCUMENT_TOKENS)


READ = Reading(DOCUMENT_TOKENS)
ASKS = {f"ask{count}": ask(count) for count in (1, 16, 64)}
BATCH = Generating(
    prompt_tokens=[round(32 * 30 ** (13 * i % 32 / 31)) for i in range(32)],
    new_tokens=[16 + 29 * i % 49 for i in range(32)],
)
BRANCH = Branching(positions=256, candidates=16)


def _triangle(tokens: int) -> int:
    """The positions that a run of tokens sees within itself."""
    return tokens * (tokens + 1) // 2
