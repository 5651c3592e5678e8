"""A call's candidates, in any of the forms that callers give them, as positions and token ids."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kvfork import _native
from kvfork._input.arguments import as_string, as_token_ids, check_ids, is_list, plain, refuse
from kvfork._prefix.context import after_seam
from kvfork._runtime.engine import Engine
from kvfork._text.seam import Seam
from kvfork._text.tokenizer import Tokenizer
from kvfork.errors import InputError

# How many tokens before a string candidate are tokenised again with it.
_NEAR_TOKENS = 8
_CHARACTER_TOKENS = 4  # The most that one character takes: a token for each byte.


@dataclass
class Candidates:
    """Those that passed the filter, in order, as columns."""

    positions: list[int] = field(default_factory=list)
    options: list[int] = field(default_factory=list)
    anchors: list[int] = field(default_factory=list)
    """How many tokens, the prefix's included, come before each."""
    token_ids: list[list[int]] = field(default_factory=list)
    merged: list[int] = field(default_factory=list)
    """The numbers of those that were tokenised alone."""


class CandidateReader:
    def __init__(
        self, engine: Engine, ids: list[int], start: int, moved: str, allow: frozenset[int] | None
    ) -> None:
        """The text starts at `ids[start]`, and took the whitespace `moved` from the prefix."""
        self._engine = engine
        self._vocab_size = engine.info.vocab_size
        self._context_length = engine.info.context_length
        self._ids = ids
        self._start = start
        self._moved = moved
        self._allow = allow
        self._found = Candidates()

    def read(self, candidates: Any) -> Candidates:
        for position, given in _by_position(candidates):
            if not is_list(given := plain(given)):
                refuse(f"candidates[{position}]", given, "a list of the options at that position")
            if options := list(given):
                self._check_position(position)
                if not self._add_single_ids(position, options):
                    self._add_any(position, options)
        return self._found

    def _check_position(self, position: int) -> None:
        lowest, length = -1 if self._start else 0, len(self._ids) - self._start
        if lowest <= position < length:
            return
        way_out = f"choose one from {lowest} to {length - 1}" if lowest < length else "give a text"
        if position == -1:
            way_out = "-1 means straight after the prefix, so give one, or use 0 with bos=True"
        raise InputError(
            f"position {position}, option 0: the position is outside the text, which has {length} "
            f"token{'s' * (length != 1)}; {way_out}"
        )

    def _add_single_ids(self, position: int, ids: list[Any]) -> bool:
        """The common case, checked a position at a time. It leaves any fault to `_add_any`."""
        anchor, allow, found = self._start + position + 1, self._allow, self._found
        if set(map(type, ids)) != {int} or anchor >= self._context_length:
            return False
        if min(ids) < 0 or max(ids) >= self._vocab_size:
            return False
        kept = [i for i, token in enumerate(ids) if allow is None or token in allow]
        found.positions += [position] * len(kept)
        found.options += kept
        found.anchors += [anchor] * len(kept)
        found.token_ids += [[ids[i]] for i in kept]
        return True

    def _add_any(self, position: int, options: list[Any]) -> None:
        site: _StringSite | None = None
        for number, given in enumerate(options):
            try:
                anchor, merged = self._start + position + 1, False
                if isinstance(option := plain(given), str) and option:
                    self._engine.refuse_oversized(option)
                    moved = self._moved if position == -1 else ""
                    site = site or _StringSite(self._engine.tokenizer, self._ids, anchor, moved)
                    anchor, (ids, merged) = site.anchor, site.encode(option)
                else:
                    ids = _as_ids(option)
                self._add(position, number, anchor, ids, merged)
            except InputError as error:
                raise type(error)(f"position {position}, option {number}: {error}") from None

    def _add(self, position: int, option: int, anchor: int, ids: list[int], merged: bool) -> None:
        if not ids:
            raise InputError("the candidate is empty; give it a token, or leave it out")
        check_ids("a token id", ids, self._vocab_size)
        if self._allow is not None and not self._allow.issuperset(ids):
            return
        if len(ids) > _native.MAX_CANDIDATE_TOKENS:
            raise InputError(
                f"the candidate has {len(ids)} tokens, but may have "
                f"{_native.MAX_CANDIDATE_TOKENS}; score a longer one, with the text as its context"
            )
        if anchor + len(ids) > self._context_length:
            raise self._engine.overflow(
                f"the candidate would end at token {anchor + len(ids)}, but the model's context "
                f"holds {self._context_length}; shorten it or the text"
            )
        found = self._found
        if merged:
            found.merged.append(len(found.positions))
        found.positions.append(position)
        found.options.append(option)
        found.anchors.append(anchor)
        found.token_ids.append(ids)


class _StringSite:
    """The seam rule at one position. Only whole tokens of whitespace can move to a candidate."""

    def __init__(self, tokenizer: Tokenizer, ids: list[int], anchor: int, moved: str) -> None:
        def spelling(first: int, end: int) -> str:
            known = [token for token in ids[first:end] if token != _native.NO_TOKEN]
            return tokenizer.decode(known, at_start=False, skip_special=True)

        def last_whitespace(end: int) -> int:
            """How many tokens spell it. One character, such as U+3000, may take several."""
            for first in range(end - 1, max(end - 1 - _CHARACTER_TOKENS, 0), -1):
                if not spelling(first, first + 1):
                    break
                if spelling(first, end).isspace():
                    return end - first
            return 0

        self.anchor = anchor
        while count := last_whitespace(self.anchor):
            self.anchor -= count
        self._moved = spelling(self.anchor, anchor) + moved
        first = self.anchor
        while first > max(self.anchor - _NEAR_TOKENS, 0) and spelling(first - 1, first):
            first -= 1

        near = spelling(first, self.anchor)
        near_ids = tokenizer.encode([near], at_start=True)
        self._tokenizer = tokenizer
        self._seam, self._length = Seam(tokenizer, [near], near_ids), len(near_ids)
        self._at_start = not near and set(ids[: self.anchor]) <= {tokenizer.bos_id}
        self._after_text = bool(near)

    def encode(self, option: str) -> tuple[list[int], bool]:
        pieces = self._tokenizer.pieces(self._moved + as_string("the candidate", option))
        if self._after_text:
            return after_seam(self._tokenizer, self._seam, self._length, pieces)
        return self._tokenizer.encode(pieces, at_start=self._at_start), False


def as_selection(rows: object, numbers: range) -> list[int]:
    """The candidates that a caller's `rows=` picks."""
    given = plain(rows)
    if given is None or isinstance(given, slice):
        return list(numbers[given or slice(None)])
    listed = [plain(row) for row in given] if is_list(given) else [given]
    kinds = set(map(type, listed))
    if kinds == {bool} and len(listed) == len(numbers):
        return [number for number, wanted in zip(numbers, listed, strict=True) if wanted]
    if not kinds <= {int}:
        refuse("rows", given, f"row numbers, a slice, or a mask of {len(numbers)} flags")
    for row in listed:
        if not -len(numbers) <= row < len(numbers):
            refuse("a row", row, f"one of the {len(numbers)} candidates, counted from 0")
    return [numbers[row] for row in listed]


def _by_position(candidates: Any) -> list[tuple[int, Any]]:
    if is_list(candidates):
        return list(enumerate(candidates))
    if not isinstance(candidates, Mapping):
        wanted = "a list of options for each position, a dict from positions to them, or a count"
        refuse("candidates", candidates, wanted)
    pairs = [(plain(position), options) for position, options in candidates.items()]
    for position, _ in pairs:
        if type(position) is not int:
            refuse("a position in candidates", position, "a whole number")
    return sorted(pairs, key=lambda pair: pair[0])


def _as_ids(option: Any) -> list[int]:
    if type(option) is int:
        return [option]
    if option != "" and not is_list(option):
        refuse("the candidate", option, "a token id, a list of them or a string")
    return as_token_ids("the candidate", list(option))
