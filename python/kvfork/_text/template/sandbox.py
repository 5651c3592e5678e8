"""Jinja's sandbox, with every loop, call, operator, filter and output reporting to the meter."""

import functools
import inspect
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

from jinja2 import Template, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Cycler, Namespace, generate_lorem_ipsum
from jinja2.visitor import NodeTransformer

from kvfork._text.template import costs
from kvfork._text.template.meter import Overrun, current_meter

_INTEGER_BITS = 64
_SCOPES = frozenset(["_loop_vars", "_block_vars"])  # Keywords that Jinja adds to a call.


class Sandbox(ImmutableSandboxedEnvironment):
    """Outside a rendering there is no meter and every operation fails, so Jinja folds none of them
    into a constant while it compiles."""

    intercepted_binops = frozenset(ImmutableSandboxedEnvironment.default_binop_table)

    def __init__(self, filters: dict[str, Callable[..., Any]], **options: Any) -> None:
        super().__init__(optimized=False, **options)
        self.filters = _all_metered(self.filters | filters, costs.OF_FILTERS)
        self.filters |= {"_made": _made, "_printed": _printed, "_tick": _tick}
        self.tests = _all_metered(self.tests, costs.OF_TESTS)
        self.globals |= {"cycler": _cycler, "lipsum": _lipsum}
        # Through the class itself, dict.update could change any dict.
        self.globals |= {"dict": lambda *a, **k: dict(*a, **k), "namespace": _Namespace}

    def compile_metered(self, source: str) -> Template:
        return self.from_string(_Metering().visit(self.parse(source)).set_environment(self))

    def concat(self, texts: Iterable[str]) -> str:
        return current_meter.get().join(texts)

    def call(self, context: Context, callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
        meter = current_meter.get()
        method = getattr(callee, "__wrapped__", callee)  # Jinja wraps str.format.
        subject, cost = getattr(method, "__self__", None), None
        if isinstance(subject, str | bytes | int) and (
            cost := costs.OF_METHODS.get(method.__name__)
        ):
            arguments = tuple(map(_listed, arguments))
        given = [*arguments, *(keywords[name] for name in keywords.keys() - _SCOPES)]
        _prepare(cost, subject, given)
        meter.enter_call()
        try:
            return _result(super().call(context, callee, *arguments, **keywords))
        finally:
            meter.leave_call()

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if cost := costs.OF_OPERATORS.get(operator):
            _prepare(cost, left, [right])
        result = super().call_binop(context, operator, left, right)
        return current_meter.get().made(_checked_integers(result))

    def getitem(self, obj: Any, argument: Any) -> Any:
        current_meter.get().tick()  # A filter may follow a long path of them for each item.
        return super().getitem(obj, argument)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if attr.startswith("__"):
            # Jinja would let it pass as an empty text.
            raise SecurityError(f"access to attribute {attr!r} is unsafe")
        return super().is_safe_attribute(obj, attr, value)


class _Namespace(Namespace):
    def __init__(self, /, *arguments: Any, **keywords: Any) -> None:
        Namespace.__init__(self, current_meter.get().made_with_parts(dict(*arguments, **keywords)))

    def __setitem__(self, name: str, value: Any) -> None:
        if not hasattr(self, name):
            current_meter.get().made(name)
        Namespace.__setitem__(self, name, value)

    def __repr__(self) -> str:
        return "<Namespace>"  # What it holds is not counted in its size.


def _cycler(*items: Any) -> Cycler:
    return Cycler(*current_meter.get().made_with_parts(items))


def _lipsum(*arguments: Any, **keywords: Any) -> str:
    meter = current_meter.get()
    meter.afford(costs.of_lipsum(meter, [*arguments, *keywords.values()]))
    return generate_lorem_ipsum(*arguments, **keywords)


def _prepare(cost: costs.Cost | None, subject: Any, arguments: Sequence[Any]) -> None:
    meter = current_meter.get()
    meter.fit_together(arguments)
    if cost is not None:
        meter.afford(cost(meter, subject, arguments))


def _checked_integers(value: Any) -> Any:
    """Longer ones are slow to multiply, and any number of them can share a hash."""
    largest = max(abs(value.start), abs(value.stop)) if isinstance(value, range) else value
    if isinstance(largest, int) and largest.bit_length() > _INTEGER_BITS:
        raise Overrun(f"made a number of more than {_INTEGER_BITS} bits")
    return value


def _result(value: Any) -> Any:
    """Of a call or a filter."""
    if isinstance(value, Generator):  # Run now, so that no chain of them grows unseen.
        return (item for item in current_meter.get().gather(value))
    return current_meter.get().made_with_parts(_checked_integers(value))


def _listed(value: Any) -> Any:
    """Its cost depends on its length."""
    return current_meter.get().gather(value) if isinstance(value, Iterator) else value


def _all_metered(functions: dict[str, Any], known: dict[str, costs.Cost]) -> dict[str, Any]:
    return {name: _metered(function, known.get(name)) for name, function in functions.items()}


def _metered(function: Callable[..., Any], cost: costs.Cost | None) -> Callable[..., Any]:
    at = int(hasattr(function, "jinja_pass_arg"))  # Jinja's context may come before the subject.
    signature = inspect.signature(function) if cost in costs.POSITIONAL else None

    @functools.wraps(function)
    def metered(*arguments: Any, **keywords: Any) -> Any:
        if signature:
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments, keywords = bound.args, bound.kwargs
        subject, rest = arguments[at], arguments[at + 1 :]
        subject = _listed(subject) if cost else subject
        _prepare(cost, subject, [*rest, *keywords.values()])
        result = function(*arguments[:at], subject, *rest, **keywords)
        return result if result is subject else _result(result)

    return metered


@pass_context
def _made(context: Context, value: Any) -> Any:
    return current_meter.get().made(value)


@pass_context
def _tick(context: Context, value: Any) -> Any:
    current_meter.get().tick()
    return value


@pass_context
def _printed(context: Context, value: Any) -> Any:
    return current_meter.get().made(value if isinstance(value, str) else str(value))


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Metering(NodeTransformer):
    """Covers what Jinja compiles to plain Python, with no call to its environment."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        match node:
            case nodes.Name(ctx="load"):
                return _through("_tick", node)
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load"):
                return _through("_made", node)
            case nodes.Getitem(arg=nodes.Slice()):
                return _through("_made", node)
            case nodes.Concat():
                parts = nodes.List(node.nodes, lineno=node.lineno)
                return _through("join", _through("_made", parts))
            case nodes.Output():
                node.nodes = [_through("_printed", part) for part in node.nodes]
            case nodes.For():
                node.test = node.test and _through("_tick", node.test)
                node.body.insert(0, nodes.ExprStmt(_through("_tick", nodes.Const(None))))
        return node
