"""What drafting gains on a row that quotes its document, and costs on one that does not."""

from collections.abc import Iterator
from functools import partial

import kvfork
from bench.harness import CONTRACT, SMOLLM2, Harness, WrongWork, in_turns
from bench.report import Figure

_NEW_TOKENS = 96
_QUOTATION_TOKENS = 6  # A shorter run in common with the document is chance.


def draft_part(harness: Harness) -> Iterator[Figure]:
    text = CONTRACT.read_text(encoding="utf-8")
    with kvfork.load(SMOLLM2, dtype="bfloat16", threads=harness.threads) as model:
        document = model.prefix(text, progress=False)
        row = partial(
            model.generate,
            prefix=document,
            max_new_tokens=_NEW_TOKENS,
            ignore_eos=True,
            progress=False,
        )

        # Given a paragraph's first words again, the model goes on to copy it.
        quote = partial(row, "\n\nTo quote the agreement:\n\n1.1 Quillfeather will")
        quoted, drafted, plain, basis = _compare(model, document, quote, harness.repeats)
        if quoted < 0.9:
            raise WrongWork(f"Only {quoted:.0%} of the row quotes the document.")
        what = "SmolLM2-360M, a row that quotes its document: speed with drafting over without"
        yield Figure("draft", what, plain / drafted, 2, "{:.2f}", basis, at_least=True)

        story = "\n\nA bedtime story.\n\nOnce upon a time, far out at sea,"
        invent = partial(row, story, temperature=0.8, seed=1)
        quoted, drafted, plain, basis = _compare(model, document, invent, 2 * harness.repeats)
        if quoted:
            raise WrongWork("The row that should invent quotes the document.")
        what = "SmolLM2-360M, a row that never quotes: the time that drafting adds"
        yield Figure("draft", what, drafted / plain - 1, 0.03, "{:.1%}", basis)


def _compare(
    model: kvfork.Model, document: kvfork.Prefix, row: partial[kvfork.Generation], turns: int
) -> tuple[float, float, float, str]:
    """The share of the row that is quotation, its seconds with and without, and a description."""
    before = model.stats()
    result = row(draft=True)
    after = model.stats()
    if result != row(draft=False):
        raise WrongWork("Drafting changed the result.")
    in_document = set(_runs(list(document.token_ids)))
    runs = _runs(list(result.token_ids))

    drafted, plain = in_turns(model, partial(row, draft=True), partial(row, draft=False), turns)
    basis = (
        f"{drafted:.2f} s and {plain:.2f} s for {_NEW_TOKENS} tokens;"
        f" {after.accepted_tokens - before.accepted_tokens} of"
        f" {after.drafted_tokens - before.drafted_tokens} guesses were right"
    )
    return sum(run in in_document for run in runs) / len(runs), drafted, plain, basis


def _runs(ids: list[int]) -> list[tuple[int, ...]]:
    return list(zip(*(ids[start:] for start in range(_QUOTATION_TOKENS)), strict=False))
