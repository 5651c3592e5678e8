"""One body for a blocking call and for its coroutine.

A call is a generator that yields a `Wait` just before it would block on the engine. `run` passes
over those, and so blocks. `event_loop` awaits them, and so never does.
"""

import functools
import inspect
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, NoReturn, ParamSpec, Protocol, TypeAlias, TypeVar

from kvfork import _native
from kvfork._report.progress import ProgressBar
from kvfork.results import Delta

P = ParamSpec("P")
T = TypeVar("T")
Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True)
class Wait:
    model: _native.Model | None
    is_over: Callable[[], bool]
    """It also reports the call's progress, and so may raise."""


PAUSE = Wait(None, lambda: True)
"""A place in long work where a coroutine may be cancelled."""

Work: TypeAlias = Generator[Wait, None, T]
Stream: TypeAlias = Generator[Delta, None, None]


@dataclass(frozen=True)
class Streaming:
    """The result of a call that streams. Its caller gets the deltas alone."""

    items: Generator[Wait | Delta, None, None]


class Pending(Protocol[Result]):
    @property
    def ready(self) -> bool: ...
    @property
    def progress(self) -> tuple[int, int]: ...
    def get(self, watcher: Callable[[int, int], None], /) -> Result: ...


def result_of(
    model: _native.Model, pending: Pending[T], bar: ProgressBar, *, counts: bool = True
) -> Work[T]:
    """Unless it `counts`, its progress is not that of the caller's work."""
    reported = None

    def is_over() -> bool:
        nonlocal reported
        if counts and bar.enabled and (progress := pending.progress) != reported:
            bar.update(*(reported := progress))
        return pending.ready

    try:
        yield Wait(model, is_over)
    except GeneratorExit:
        with suppress(Exception):  # As at Ctrl-C, a read stores its finished part.
            pending.get(_interrupt)
        raise
    return pending.get(bar.update)


def _interrupt(done: int, total: int) -> NoReturn:
    raise InterruptedError


def together(works: Iterable[Work[T]], most: int) -> Work[list[T]]:
    """Their results in order. Up to `most` of them wait for the engine at once, and share steps."""
    results: dict[int, T] = {}
    waiting: deque[tuple[int, Work[T], Wait]] = deque()
    unstarted = enumerate(works)
    try:
        while (due := len(waiting) < most and next(unstarted, None)) or waiting:
            if not due:
                yield waiting[0][2]
            number, work = due or waiting.popleft()[:2]
            try:
                waiting.append((number, work, next(work)))
            except StopIteration as end:
                results[number] = end.value
    finally:
        for _, work, _ in waiting:
            work.close()
    return [results[number] for number in range(len(results))]


def run(work: Work[T]) -> T:
    with closing(work):
        try:
            while True:
                next(work)
        except StopIteration as end:
            result: T = end.value
            return result


def blocking(work: Callable[P, Work[T]]) -> Callable[P, T]:
    """Makes a public method. `aio.awaitable` makes its coroutine."""

    @functools.wraps(work)
    def call(*arguments: P.args, **keywords: P.kwargs) -> Any:
        result = run(work(*arguments, **keywords))
        return _deltas(result.items) if isinstance(result, Streaming) else result

    signature = inspect.signature(work)  # For help(), which is to show what the method returns.
    returns = signature.return_annotation.removeprefix("Work[").removesuffix("]")
    vars(call).update(work=work, __signature__=signature.replace(return_annotation=returns))
    return call


def work_of(method: Callable[..., Any]) -> Callable[..., Work[Any]]:
    """The body of any public method. One that is not `blocking` is a single stretch."""

    def without_waits(*arguments: Any, **keywords: Any) -> Work[Any]:
        yield from ()
        return method(*arguments, **keywords)

    return getattr(method, "work", without_waits)


def _deltas(items: Generator[Wait | Delta, None, None]) -> Stream:
    with closing(items):
        yield from (item for item in items if not isinstance(item, Wait))
