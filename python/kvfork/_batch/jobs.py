"""What each job does to one row: its fields go in as keywords, and its records come out.

Bind a job to its model and its settings with `partial`. A row's own fields then replace those.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import lru_cache, partial
from threading import Lock
from typing import Any, TypeAlias

from kvfork._batch.fields import SEPARATOR, is_list_of, one_text, with_number_keys
from kvfork._batch.runner import attempt
from kvfork._report.progress import Progress
from kvfork.branches import Branches
from kvfork.document import Document
from kvfork.errors import Error, InputError
from kvfork.model import Model
from kvfork.results import Generation, Score, WordSurprisal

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
NO_SCORE: Record = {each.name: None for each in fields(Score) if each.name != "error"}
NO_SURPRISAL: Record = dict.fromkeys(WordSurprisal.__annotations__)
NO_BRANCHES: Record = dict.fromkeys(
    ["index", "token_ids", "texts", "logprob", "merged", "next_top", "text_token_ids", "offsets"]
)

_ROLES = ("system", "user", "assistant", "tool")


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
    text = one_text("text", text)
    if context is not None and one_text("context", context):
        settings.setdefault(SEPARATOR, "")  # Or each row would warn of words that run together.
    result = model.score(text, context=context, progress=False, **settings)
    return [{name: getattr(result, name) for name in NO_SCORE}]


def surprisal(model: Model, /, text: Any = None, context: Any = None, **settings: Any) -> Records:
    text = one_text("text", text)
    if context is not None:
        one_text("context", context)
    if not isinstance(text, str):
        raise InputError("token ids have no words; give the text as a string")
    if not (words := model.surprisal(text, context=context, progress=False, **settings)):
        raise InputError("the text has no words")
    return words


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
