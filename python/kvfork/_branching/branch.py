"""One call of `Model.branch`."""

from dataclasses import replace

from kvfork import _native
from kvfork._branching.candidates import CandidateReader, Candidates
from kvfork._input.arguments import as_count, as_token_set, check_ids, plain
from kvfork._input.memory import check_room
from kvfork._input.rows import as_one_text
from kvfork._prefix.context import Context
from kvfork._prefix.prompts import Bos, Prompt, as_prefix
from kvfork._report.progress import Progress, ProgressBar
from kvfork._runtime.engine import Engine
from kvfork._text.vast import refuse_if_vast
from kvfork.branches import Branches
from kvfork.errors import ContextOverflow


def branch(
    engine: Engine,
    text: object,
    candidates: object,
    *,
    allow: object,
    prefix: object,
    bos: Bos,
    special_tokens: bool,
    progress: Progress,
) -> Branches:
    context = Context(engine.tokenizer, "", as_prefix(prefix), bos, special_tokens)
    given = as_one_text("branch", "the text", text)
    refuse_if_vast(engine.tokenizer, [given], engine.info.context_length)
    placed = context.place(given)
    allowed, candidates, prompt = _as_allowed(engine, allow), plain(candidates), placed.whole()
    # A BOS that was added counts as the text's first token.
    before = placed.before
    added = (
        before.token_ids
        if placed.bos and not (before.prefix and before.prefix._origin.pieces)
        else []
    )
    ids, start = prompt.all_token_ids(), len(before) - len(added)

    with engine.working(progress, "Branching") as bar:
        if type(candidates) is int:
            count = as_count("candidates", candidates)
            native, found = _try_likeliest(engine, prompt, start, count, allowed, bar)
        else:
            found = CandidateReader(engine, ids, start, placed.moved, allowed).read(candidates)
            native = _try_given(engine, prompt, ids, found, bar)
    offsets = None if placed.offsets is None else [(0, 0)] * len(added) + placed.offsets
    return Branches(engine, native, found, ids[start:], offsets)


def _try_given(
    engine: Engine, prompt: Prompt, ids: list[int], found: Candidates, bar: ProgressBar
) -> _native.Branches:
    # A string that takes whitespace from the prefix starts inside it.
    kept = min(prompt.kept, min(found.anchors, default=prompt.kept))
    text = replace(prompt, token_ids=ids[kept:], kept=kept)
    positions = [anchor - kept - 1 for anchor in found.anchors]
    candidates = list(zip(positions, found.token_ids, strict=True))
    return engine.native.branch(text.native(), candidates, bar.update)


def _try_likeliest(
    engine: Engine,
    prompt: Prompt,
    start: int,
    count: int,
    allowed: frozenset[int] | None,
    bar: ProgressBar,
) -> tuple[_native.Branches, Candidates]:
    count = min(count, engine.info.vocab_size if allowed is None else len(allowed))
    if count == 0:
        return engine.native.branch(prompt.native(), []), Candidates()
    if len(prompt) == engine.info.context_length:
        raise ContextOverflow(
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
    native = engine.native.branch_likeliest(prompt.native(), count, among, bar.update)

    found = Candidates()
    shift = start - prompt.kept  # The seam may have tokenised the prefix's end again.
    for row, (position, token_ids) in enumerate(native.candidates):
        if position >= shift:
            found.positions.append(position - shift)
            found.options.append(row % count)
            found.token_ids.append(token_ids)
    return native, found


def _as_allowed(engine: Engine, allow: object) -> frozenset[int] | None:
    if allow is None:
        return None
    ids = as_token_set("allow", allow)
    check_ids("an id in allow", ids, engine.info.vocab_size)
    return frozenset(ids)
