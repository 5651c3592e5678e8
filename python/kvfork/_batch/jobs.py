"""What each job does to one row: its fields go in as keywords, and its records come out.

Bind a job to its model and its settings with `partial`. A row's own fields then replace those.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import lru_cache, partial
from threading import Lock
from typing import Any, TypeAlias, get_type_hints

from kvfork._batch.fields import SEPARATOR, is_list_of, one_text, with_number_keys
from kvfork._batch.runner import attempt
from kvfork._report.progress import Progress
from kvfork.branches import Branches
from kvfork.document import Document
from kvfork.errors import Error, InputError
from kvfork.model import Model
from kvfork.results import Generation, Score

Record: TypeAlias = Mapping[str, Any]
Records: TypeAlias = Sequence[Record]  # One at least.
Job: TypeAlias = Callable[..., Records]
Read: TypeAlias = Callable[[str], Document | Error]

# What a row that failed has in place of its record. So these name every record's fields, in order.
NO_GENERATION: Record = {
    "text": None,
    "finish_reason": "error",
    "prompt_tokens": None,
    "cached_tokens": None,
    "truncated_tokens": None,
    "token_ids": None,
    "logprobs": None,
    "top_logprobs": None,
}
# A released table has neither `tokens` nor `ranks`, and could not be resumed with more columns.
NO_SCORE: Record = {
    each.name: None for each in fields(Score) if each.name not in ("error", "tokens", "ranks")
}

# The annotation of each field, for a file whose columns have types.
_TOKEN: Record = {
    "row": int,
    "token_index": int,
    "token": str,
    "token_id": int,
    "start": int,
    "end": int,
}
TOKEN_SCORE_KINDS: Record = {**_TOKEN, "logprob": float}
TOKEN_SURPRISAL_KINDS: Record = {**_TOKEN, "surprisal": float}
_FIGURES: Record = dict.fromkeys(["surprisal", "corrected", "entropy"], float)
WORD_KINDS: Record = {
    "row": int,
    "word_index": int,
    "word": str,
    "start": int,
    "end": int,
    **_FIGURES,
}
GIVEN_WORD_KINDS: Record = {**_FIGURES, "splits_token": bool}
BRANCHES_KINDS: Record = {
    "index": list[tuple[int, int]],
    "token_ids": list[list[int]],
    "texts": list[str],
    "logprob": list[float],
    "merged": list[bool],
    "next_top": list[list[tuple[int, float]]],
    "text_token_ids": list[int],
    "offsets": list[tuple[int, int]],
}
NO_BRANCHES: Record = dict.fromkeys(BRANCHES_KINDS)

_ROLES = ("system", "user", "assistant", "tool")


def kinds_of(names: Iterable[str], result: type) -> Record:
    """The annotation of each of a record's fields."""
    annotations = get_type_hints(result)
    return {name: annotations[name] for name in names}


def generate(model: Model, /, prompt: Any = None, **settings: Any) -> Records:
    return _generated(model.generate, one_text("prompt", prompt), settings)


def chat(model: Model, /, messages: Any, **settings: Any) -> Records:
    if not is_list_of(dict, messages):
        raise InputError('messages must be a list, as [{"role": "user", "content": "Hi"}]')
    return _generated(model.chat, list(map(_with_usual_role, messages)), settings)


def _with_usual_role(message: dict[str, Any]) -> dict[str, Any]:
    """A template prints a role as it is given, and the model has never seen "User "."""
    role = str(message.get("role")).strip().casefold()
    return message | {"role": role} if role in _ROLES else message


def reader(model: Model, **layout: Any) -> Read:
    """Reads a document once for all of its rows, and holds it until another is asked for."""
    latest = lru_cache(maxsize=1)(partial(attempt, partial(model.read, progress=False, **layout)))
    lock = Lock()

    def read(text: str) -> Document | Error:
        with lock:
            return latest(text)

    return read


def ask(read: Read, /, document: Any = None, question: Any = None, **settings: Any) -> Records:
    if not isinstance(document, str):
        raise InputError(f"the document must be a string, not {document!r:.40}")
    if isinstance(held := read(document), Error):
        raise held
    return _generated(held.ask, one_text("question", question), settings)


def _generated(method: Callable[..., Any], prompt: object, settings: dict[str, Any]) -> Records:
    if "logit_bias" in settings:
        settings["logit_bias"] = with_number_keys(settings["logit_bias"])
    result = method(prompt, progress=False, **settings)
    if isinstance(result, list):
        return [{"sample": i, **generation_record(each)} for i, each in enumerate(result)]
    return [generation_record(result)]


def generation_record(generation: Generation) -> Record:
    thought = {"reasoning": generation.reasoning} if generation.reasoning else {}
    return thought | {name: getattr(generation, name) for name in NO_GENERATION}


def score(model: Model, /, text: Any = None, context: Any = None, **settings: Any) -> Records:
    result = _scored(model, text, context, settings)
    names = [*NO_SCORE, "ranks"] if settings.get("ranks") else NO_SCORE
    return [{name: getattr(result, name) for name in names}]


def token_scores(
    model: Model, /, text: Any = None, context: Any = None, **settings: Any
) -> Records:
    result = _scored(model, text, context, settings)
    if not (records := [{"row": 0, **record} for record in result.records()]):
        raise InputError("the text has no tokens")
    for record, likeliest in zip(records, result.top_logprobs, strict=False):
        record["top_logprobs"] = likeliest
    return records


def _scored(model: Model, text: Any, context: Any, settings: dict[str, Any]) -> Score:
    text = one_text("text", text)
    if context is not None and one_text("context", context):
        settings.setdefault(SEPARATOR, "")  # Or each row would warn of words that run together.
    result: Score = model.score(text, context=context, progress=False, **settings)
    return result


def surprisal(model: Model, /, text: Any = None, context: Any = None, **settings: Any) -> Records:
    text = one_text("text", text)
    if not isinstance(text, str):
        raise InputError("token ids have no words; give the text as a string")
    if not (words := _surprisals(model, context, texts=text, **settings)):
        raise InputError("the text has no words")
    return words


def given_words(model: Model, /, words: list[str], context: Any = None, **settings: Any) -> Records:
    return _surprisals(model, context, words=words, **settings)


def _surprisals(model: Model, context: Any, **settings: Any) -> Records:
    if context is not None:
        one_text("context", context)
    return model.surprisal(context=context, progress=False, **settings)


def token_surprisals(model: Model, /, text: Any = None, **settings: Any) -> Records:
    text = text.rstrip() if isinstance(text, str) else text  # As for its words.
    return [
        {name: value for name, value in record.items() if name != "logprob"}
        | {"surprisal": -record["logprob"] / math.log(2)}
        for record in token_scores(model, text, **settings)
    ]


def branch(
    model: Model, /, text: Any = None, candidates: Any = None, next_top: Any = None, **settings: Any
) -> Records:
    text = one_text("text", text)
    if candidates is None:
        raise InputError(
            "the row has nothing to try: give candidates=, or JSON rows that have the field "
            "candidates"
        )
    if next_top is not None and not (type(next_top) is int and 1 <= next_top <= model.vocab_size):
        raise InputError(f"next_top must be a whole number from 1 to {model.vocab_size}")

    found = model.branch(text, with_number_keys(candidates), progress=False, **settings)
    # A text of ids may be for a model with no tokenizer.
    texts = list(map(model.detokenize, found.token_ids)) if isinstance(text, str) else None
    return [{**NO_BRANCHES, **branches_record(found, next_top, False), "texts": texts}]


def branches_record(found: Branches, next_top: int | None, progress: Progress) -> Record:
    likeliest = []
    if next_top:
        ids, logprobs = (array.tolist() for array in found.next_top(next_top, progress=progress))
        likeliest = [list(zip(*row, strict=True)) for row in zip(ids, logprobs, strict=True)]
    return {
        "index": found.index.tolist(),
        "token_ids": found.token_ids,
        "logprob": found.logprob.tolist(),
        "merged": found.merged.tolist(),
        "next_top": likeliest,
        "text_token_ids": found.text_token_ids,
        "offsets": found.offsets,
    }
