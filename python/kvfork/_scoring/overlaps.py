"""Options that start one another, such as "No" and "No idea", or "10" and "100".

As the start of an answer, the shorter is always the likelier. So such a group shares the
probability that the answer starts with any of them, in proportion to the probability of each as a
whole answer, with its end. The other options' scores stay as they are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kvfork._runtime.engine import Engine
from kvfork._scoring.requests import TokenScores
from kvfork._scoring.token_kinds import Tokens, token_kinds

_ROUNDING = 1e-6  # Of a probability in float32.


@dataclass(frozen=True)
class Overlap:
    token_ids: dict[int, tuple[int, ...]]
    """By the option's number."""
    ends: Tokens

    def shares(self, scored: Sequence[TokenScores]) -> dict[int, float]:
        """The options' log-probabilities. The last mass of each is that of `ends`."""
        read = {ids: scored[number] for number, ids in self.token_ids.items()}
        whole = {ids: scores.total() + scores.log_masses[-1] for ids, scores in read.items()}
        left, roots = dict.fromkeys(read, 1.0), []
        for ids, scores in read.items():
            shorter = next((ids[:n] for n in range(len(ids) - 1, 0, -1) if ids[:n] in read), None)
            if shorter is None:
                roots.append(scores.total())
            elif ids[len(shorter)] in self.ends.ids:  # The stop in "10.5" does not end "10".
                left[shorter] -= math.exp(min(scores.total() - whole[shorter], 0))
        whole = {ids: whole[ids] + math.log(max(left[ids], _ROUNDING)) for ids in read}
        shift = _log_sum(roots) - _log_sum([*whole.values()])
        return {number: whole[ids] + shift for number, ids in self.token_ids.items()}


def overlaps_of(engine: Engine, options: list[list[int]]) -> list[Overlap]:
    tokenizer = engine.tokenizer
    keys: list[Any] = [
        tokenizer.decode([i for i in ids if i >= 0], at_start=False).lstrip()
        if tokenizer.available
        else ids
        for ids in options
    ]
    # In sorted order, an option comes straight before those that it starts.
    groups: list[list[int]] = []
    for number in sorted(range(len(keys)), key=keys.__getitem__):
        if groups and (root := keys[groups[-1][0]]) and keys[number][: len(root)] == root:
            groups[-1].append(number)
        else:
            groups.append([number])

    overlaps = []
    for group in groups:
        root = keys[group[0]]
        if root != keys[group[-1]]:
            # Where one has more words than another, a space does not end an answer.
            has_words = any(" " in keys[number][len(root) :] for number in group)
            kinds = token_kinds(engine)
            if (ends := kinds.phrase_ends if has_words else kinds.word_ends).ids:
                overlaps.append(Overlap({n: tuple(options[n]) for n in group}, ends))
    return overlaps


def _log_sum(logprobs: list[float]) -> float:
    most = max(logprobs)
    return most + math.log(math.fsum(math.exp(logprob - most) for logprob in logprobs))
