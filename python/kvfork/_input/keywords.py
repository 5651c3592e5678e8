"""Answers an unknown keyword with the one that was probably meant."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, NoReturn, TypeVar, cast

from kvfork.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

# What people bring from other libraries, and from kvfork's other calls.
_ELSEWHERE = {
    "device_map": "use device",
    "do_sample": "give a temperature to sample, and none for greedy decoding",
    "early_stopping": "beams stop as they do by default in transformers, so leave it out",
    "max_length": "use max_new_tokens",
    "max_tokens": "use max_new_tokens",
    "num_return_sequences": "use n",
    "output_hidden_states": "call model.hidden",
    "pad_token_id": "there is no padding, so leave it out",
    "past_key_values": "use prefix=model.import_prefix(past_key_values)",
    "stop_strings": "use stop",
    "torch_dtype": "use dtype",
    "truncate": "only generate and score truncate, as a cut would break a chat's layout",
    "trust_remote_code": "a model's own code is never run, so leave it out",
}


class UnknownKeyword(InputError, TypeError):
    """Python's own error for this is a TypeError."""


def _refuse_keyword(name: str, known: Collection[str]) -> NoReturn:
    advice = _ELSEWHERE.get(name, "")
    if advice.startswith("use ") and advice.split()[1].partition("=")[0] not in known:
        advice = ""
    if not advice and (close := difflib.get_close_matches(name, known, n=1, cutoff=0.75)):
        advice = f"did you mean {close[0]}?"
    advice = advice or (f"it takes {', '.join(known)}" if known else "it takes none")
    raise UnknownKeyword(f"{name} is not a keyword of this call; {advice}")


def checks_keywords(function: F, settings: Collection[str] = ()) -> F:
    """`settings` are the keywords that its `**settings` stands for."""
    parameters = inspect.signature(function).parameters
    known = [name for name in parameters if name not in ("self", "settings")]
    if "settings" in parameters:
        known += settings

    def check(keywords: Iterable[str]) -> None:
        for name in keywords:
            if name not in known:
                _refuse_keyword(name, known)

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        check(keywords)
        return function(*arguments, **keywords)

    vars(checked)["check_keywords"] = check  # For the method's coroutine.
    return cast(F, checked)


def methods_check_keywords(settings: Collection[str] = ()) -> Callable[[C], C]:
    def decorate(cls: C) -> C:
        for name, member in vars(cls).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, checks_keywords(member, settings))
        return cls

    return decorate
