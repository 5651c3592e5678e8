"""The sizes of the timed work, and the fewest steps that it could take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.limit import Span, Step

DOCUMENT_TOKENS = 5000
LONG_TOKENS = 50_000


@dataclass(frozen=True)
class Reading:
    tokens: int

    def steps(self) -> Iterator[Step]:
        yield Step([Span(0, self.tokens)], 0)


@dataclass(frozen=True)
class Generating:
    """Rows that follow one cached prefix, which may be empty."""

    prompt_tokens: Sequence[int]
    new_tokens: Sequence[int]
    prefix_tokens: int = 0

    def steps(self) -> Iterator[Step]:
        prefix, prompts = self.prefix_tokens, self.prompt_tokens
        yield Step([Span(prefix, prefix + length, prefix) for length in prompts], len(prompts))

        rows = list(zip(prompts, self.new_tokens, strict=True))
        for generated in range(1, max(self.new_tokens)):
            ends = [prefix + length + generated for length, wanted in rows if generated < wanted]
            yield Step([Span(end - 1, end, prefix) for end in ends], len(ends))


@dataclass(frozen=True)
class Branching:
    """A text with one-token candidates after each of its positions, and the logits after each."""

    positions: int
    candidates: int

    def steps(self) -> Iterator[Step]:
        text = Span(0, self.positions, self.positions)
        candidates = [Span(at, at + 1, at) for at in range(1, self.positions + 1)] * self.candidates
        # The text's own logits give the candidates' probabilities.
        yield Step([text, *candidates], self.positions + len(candidates))


@dataclass(frozen=True)
class Scoring:
    """Pairs of sentences of equal length, each with a common start. Every token is scored."""

    lengths: Sequence[int]
    common: Sequence[int]

    def steps(self) -> Iterator[Step]:
        spans = []
        for length, common in zip(self.lengths, self.common, strict=True):
            # The last token is only predicted.
            spans += [Span(0, common), *[Span(common, length - 1)] * 2]
        yield Step(spans, sum(span.stop - span.start for span in spans))


@dataclass(frozen=True)
class Searching:
    """Beam search, in which every beam runs to the same length."""

    prompt_tokens: Sequence[int]
    beams: int
    new_tokens: int

    def steps(self) -> Iterator[Step]:
        yield Step([Span(0, length) for length in self.prompt_tokens], len(self.prompt_tokens))
        for generated in range(self.new_tokens - 1):
            starts = [length + generated for length in self.prompt_tokens] * self.beams
            yield Step([Span(start, start + 1) for start in starts], len(starts))


def pairs(count: int) -> Scoring:
    """Sentences of 6 to 14 tokens, which part anywhere."""
    lengths = [6 + i % 9 for i in range(count)]
    return Scoring(lengths, [1 + i // 9 % (length - 1) for i, length in enumerate(lengths)])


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
PAIRS = pairs(1000)
BEAMS = Searching([16 + 7 * (5 * i % 16) for i in range(16)], beams=5, new_tokens=32)
