"""What the `aio` views of the public classes are made of."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from kvfork._runtime.work import work_of

P = ParamSpec("P")
T = TypeVar("T")


class AsyncView:
    def __init__(self, viewed: object) -> None:
        self._viewed = viewed

    def __repr__(self) -> str:
        return f"{self._viewed!r}.aio"


def awaitable(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """A method of an `AsyncView`, from the blocking one."""
    return awaitable_overloads(method)


def awaitable_overloads(method: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
    """The same for a method with overloads, which a type checker cannot carry over."""

    @functools.wraps(method)
    async def call(view: AsyncView, /, *arguments: Any, **keywords: Any) -> Any:
        from kvfork._runtime import event_loop  # asyncio is slow to import.

        vars(method)["check_keywords"](keywords)
        return await event_loop.run(lambda: work_of(method)(view._viewed, *arguments, **keywords))

    return call
