"""One call of `Model.branch`."""

from dataclasses import dataclass, replace

from kvfork import _native
from kvfork._branching.candidates import CandidateReader, Candidates
from kvfork._input.arguments import as_count, as_token_set, check_ids, plain
from kvfork._input.memory import check_room
from kvfork._prefix.context import Continuation
from kvfork._prefix.prompts import Prompt
from kvfork._report.progress import Progress, ProgressBar
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work, result_of
from kvfork._text.spans import Span


@dataclass(frozen=True)
class BranchResult:
    native: _native.Branches
    """Its first candidates may be at positions that are not the text's."""
    candidates: Candidates
    text_token_ids: list[int]
    offsets: list[Span] | None


def branch(
    engine: Engine, placed: Continuation, candidates: object, allow: object, progress: Progress
) -> Work[BranchResult]:
    allowed, candidates, prompt = _as_allowed(engine, allow), plain(candidates), placed.whole()
    # A BOS that was added counts as the text's first token.
    before = placed.before
    follows_text = before.prefix and before.prefix.origin.pieces
    added = before.token_ids if placed.bos and not follows_text else []
    ids, start = prompt.all_token_ids(), len(before) - len(added)

    with engine.working(progress, "Branching") as bar:
        if type(candidates) is int:
            count = as_count("candidates", candidates)
            native, found = yield from _try_likeliest(engine, prompt, start, count, allowed, bar)
        else:
            found = CandidateReader(engine, ids, start, placed.moved, allowed).read(candidates)
            native = yield from _try_given(engine, prompt, ids, found, bar)
    offsets = None if placed.offsets is None else [(0, 0)] * len(added) + placed.offsets
    return BranchResult(native, found, ids[start:], offsets)


def _try_given(
    engine: Engine, prompt: Prompt, ids: list[int], found: Candidates, bar: ProgressBar
) -> Work[_native.Branches]:
    # A string that takes whitespace from the prefix starts inside it.
    kept = min(prompt.kept, min(found.anchors, default=prompt.kept))
    text = replace(prompt, token_ids=ids[kept:], kept=kept)
    positions = [anchor - kept - 1 for anchor in found.anchors]
    candidates = list(zip(positions, found.token_ids, strict=True))
    pending = engine.native.start_branch(text.native(), candidates)
    return (yield from result_of(engine.native, pending, bar))


def _try_likeliest(
    engine: Engine,
    prompt: Prompt,
    start: int,
    count: int,
    allowed: frozenset[int] | None,
    bar: ProgressBar,
) -> Work[tuple[_native.Branches, Candidates]]:
    count = min(count, engine.info.vocab_size if allowed is None else len(allowed))
    if count == 0:
        pending = engine.native.start_branch(prompt.native(), [])
        return (yield from result_of(engine.native, pending, bar)), Candidates()
    if len(prompt) == engine.info.context_length:
        raise engine.overflow(
            f"position {len(prompt) - start - 1}, option 0: the candidate would end at token "
            f"{len(prompt) + 1}, but the model's context holds {len(prompt)}; shorten the text"
        )
    total = count * len(prompt.token_ids)
    check_room(
        f"the hidden states of {total:,} candidates",
        4 * total * engine.info.hidden_size,
        "ask for fewer at each position, or narrow them with allow=",
    )
    among = None if allowed is None else _native.TokenSet(list(allowed))
    finding = engine.native.start_likeliest(prompt.native(), count, among)
    pending = yield from result_of(engine.native, finding, bar, counts=False)
    native = yield from result_of(engine.native, pending, bar)

    found = Candidates()
    shift = start - prompt.kept  # The seam may have tokenised the prefix's end again.
    for number, (position, token_ids) in enumerate(native.candidates):
        if position >= shift:
            found.positions.append(position - shift)
            found.options.append(number % count)
            found.token_ids.append(token_ids)
    return native, found


def _as_allowed(engine: Engine, allow: object) -> frozenset[int] | None:
    if allow is None:
        return None
    ids = as_token_set("allow", allow)
    check_ids("an id in allow", ids, engine.info.vocab_size)
    return frozenset(ids)
