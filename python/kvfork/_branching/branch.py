"""One call of `Model.branch`."""

from collections.abc import Callable, Set
from dataclasses import dataclass, replace

from kvfork import _native
from kvfork._branching.candidates import CandidateReader, Candidates
from kvfork._input.arguments import (
    as_count,
    as_string,
    as_token_ids,
    check_ids,
    is_list,
    plain,
    refuse,
)
from kvfork._input.memory import check_room
from kvfork._input.rows import Rows
from kvfork._prefix.context import Continuation
from kvfork._prefix.prompts import Prompt
from kvfork._report.progress import Progress, ProgressBar
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work, result_of, together
from kvfork._text.spans import Span
from kvfork.errors import Error, InputError

# Enough short texts to fill the steps.
_TEXTS_AT_ONCE = 32


@dataclass(frozen=True)
class BranchResult:
    native: _native.Branches
    """Its first candidates may be at positions that are not the text's."""
    candidates: Candidates
    text_token_ids: list[int]
    offsets: list[Span] | None


def branch(
    engine: Engine,
    rows: Rows,
    place: Callable[[int], Continuation],
    candidates: object,
    allow: object,
    progress: Progress,
) -> Work[list[BranchResult]]:
    allowed, candidates = _as_allowed(engine, allow), plain(candidates)
    if not (rows.single or is_list(candidates) or type(candidates) is int):
        refuse("candidates", candidates, "a count, or a list with an entry for each text")
    entries = [candidates] if rows.single else rows.spread("candidates", candidates)
    total = done = 0

    def plan(row: int) -> tuple[Continuation, int | Candidates]:
        nonlocal total
        placed, entry = place(row).with_added_bos(), plain(entries[row])
        wanted: int | Candidates
        if type(entry) is int:
            wanted = _checked_count(engine, placed, entry, allowed)
            total += wanted * len(placed.whole().token_ids)
        else:
            ids, start = placed.whole().all_token_ids(), len(placed.before)
            wanted = CandidateReader(engine, ids, start, placed.moved, allowed).read(entry)
            total += len(wanted.token_ids)
        return placed, wanted

    def run(row: int, placed: Continuation, wanted: int | Candidates) -> Work[BranchResult]:
        nonlocal done
        own_bar = bar if rows.single else ProgressBar(False, "", "")
        try:
            if isinstance(wanted, int):
                native, wanted = yield from _try_likeliest(engine, placed, wanted, among, own_bar)
            else:
                native = yield from _try_given(engine, placed.whole(), wanted, own_bar)
        except Error as error:
            raise rows.fail(row, error) from None
        if not rows.single:
            bar.update(done := done + 1, len(rows))
        return BranchResult(native, wanted, placed.token_ids, placed.offsets)

    planned = rows.map(plan)
    check_room(
        f"the hidden states of {total:,} candidates",
        4 * total * engine.info.hidden_size,
        "ask for fewer at each position, narrow them with allow=, or give fewer texts",
    )
    among = None if allowed is None else _native.TokenSet(list(allowed))
    with engine.working(progress, "Branching") as bar:
        works = (run(row, *each) for row, each in enumerate(planned))
        return (yield from together(works, _TEXTS_AT_ONCE))


def _try_given(
    engine: Engine, prompt: Prompt, found: Candidates, bar: ProgressBar
) -> Work[_native.Branches]:
    # A string that takes whitespace from the prefix starts inside it.
    kept = min(prompt.kept, min(found.anchors, default=prompt.kept))
    text = replace(prompt, token_ids=prompt.all_token_ids()[kept:], kept=kept)
    positions = [anchor - kept - 1 for anchor in found.anchors]
    candidates = list(zip(positions, found.token_ids, strict=True))
    pending = engine.native.start_branch(text.native(), candidates)
    return (yield from result_of(engine.native, pending, bar))


def _checked_count(
    engine: Engine, placed: Continuation, given: int, allowed: frozenset[int] | None
) -> int:
    most = engine.info.vocab_size if allowed is None else len(allowed)
    count, length = min(as_count("candidates", given), most), len(placed.whole())
    if count > 0 and length == engine.info.context_length:
        raise engine.overflow(
            f"position {len(placed.token_ids) - 1}, option 0: the candidate would end at token "
            f"{length + 1}, but the model's context holds {length}; shorten the text"
        )
    return count


def _try_likeliest(
    engine: Engine,
    placed: Continuation,
    count: int,
    among: _native.TokenSet | None,
    bar: ProgressBar,
) -> Work[tuple[_native.Branches, Candidates]]:
    prompt = placed.whole()
    if count == 0:
        pending = engine.native.start_branch(prompt.native(), [])
        return (yield from result_of(engine.native, pending, bar)), Candidates()
    finding = engine.native.start_likeliest(prompt.native(), count, among)
    pending = yield from result_of(engine.native, finding, bar, counts=False)
    native = yield from result_of(engine.native, pending, bar)

    found = Candidates()
    shift = len(placed.before) - prompt.kept  # The seam may have tokenised the prefix's end again.
    for number, (position, token_ids) in enumerate(native.candidates):
        if position >= shift:
            found.positions.append(position - shift)
            found.options.append(number % count)
            found.token_ids.append(token_ids)
    return native, found


def _as_allowed(engine: Engine, allow: object) -> frozenset[int] | None:
    if allow is None:
        return None
    if not (is_list(given := plain(allow)) or isinstance(given, Set)):
        refuse("allow", given, "a list of token ids or strings")
    items = [_token_of(engine, item) if isinstance(item, str) else item for item in given]
    ids = as_token_ids("allow", items)
    check_ids("an id in allow", ids, engine.info.vocab_size)
    return frozenset(ids)


def _token_of(engine: Engine, spelling: str) -> int:
    engine.refuse_oversized(as_string("a string in allow", spelling))
    ids = engine.tokenizer.encode(engine.tokenizer.pieces(spelling), at_start=False)
    if len(ids) != 1:
        raise InputError(
            f"allow has {spelling!r:.60}, which is {len(ids)} tokens, and not one; leave it out, "
            "or give it as a candidate. A word's token usually starts with a space"
        )
    return ids[0]
