"""The operations whose result or time can be far greater than their operands.

Each has an estimate from above, in characters, of the meter, the subject and the other arguments.
Any other operation is checked after it has run.
"""

import math
import re
from collections.abc import Callable, Sequence, Sized
from string import Formatter
from typing import Any, TypeAlias

from kvfork._text.template.meter import Meter, Overrun

Cost: TypeAlias = Callable[[Meter, Any, Sequence[Any]], float]

# Nothing that a chat needs, and each with a cost of its own. `random` would change the results.
REFUSED = frozenset(
    [
        "cycler",
        "encode",
        "lipsum",
        "pprint",
        "random",
        "striptags",
        "to_bytes",
        "translate",
        "urlize",
        "wordwrap",
    ]
)

_COMPARISONS_PER_CHARACTER = 64  # Time that allocates nothing is charged at this discount.
_LONGEST_FLOAT = 320
_DIGITS = re.compile(r"\d+")


def _count(value: object) -> int:
    return len(value) if isinstance(value, Sized) else 1


def _widest(meter: Meter, arguments: Sequence[Any]) -> int:
    """An integer stands for that many spaces or items."""
    return max((abs(x) if isinstance(x, int) else meter.size(x) for x in arguments), default=0)


def _padding(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    return _widest(meter, arguments)


def _padding_each_line(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    text = str(subject)
    return (len(text.splitlines()) + text.count("\t") + 1) * _widest(meter, arguments)


def _beside_each_item(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    return _count(subject) * sum(len(str(x)) for x in arguments)


def _joining(meter: Meter, separator: Any, arguments: Sequence[Any]) -> float:
    return len(separator) * sum(map(_count, arguments))


def _replacing(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    # Either may be the old text, as a filter's arguments can be given by name.
    text, given = str(subject), [str(x) for x in arguments[:3]]
    pairs = ((old, new) for i, old in enumerate(given) for new in given[:i] + given[i + 1 :])
    return max((text.count(old) * len(new) for old, new in pairs), default=0)


def _searching(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    """Python searches from the right, and strips, in the product of the two lengths."""
    return meter.size(subject) * sum(map(_count, arguments)) / _COMPARISONS_PER_CHARACTER


def _summing(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    """A sum of lists copies what it has so far for each item."""
    return _count(subject) * meter.size([subject, *arguments]) / _COMPARISONS_PER_CHARACTER


def _sorting(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    """Each item is copied for each of the attributes, which commas separate."""
    return meter.size(subject) * sum(str(x).count(",") for x in arguments)


def _rounding(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    """It multiplies the subject by ten to the precision."""
    return _widest(meter, arguments) ** 2 if isinstance(subject, int | float) else math.inf


def _multiplying(meter: Meter, left: Any, arguments: Sequence[Any]) -> float:
    for sequence, times in [(left, arguments[0]), (arguments[0], left)]:
        if isinstance(sequence, Sized) and isinstance(times, int):
            return len(sequence) * times * (1 if isinstance(sequence, str) else 2)
    return 0


def _raising(meter: Meter, base: Any, arguments: Sequence[Any]) -> float:
    is_whole = isinstance(base, int) and isinstance(arguments[0], int)
    return (base.bit_length() * max(arguments[0], 0)) ** 2 if is_whole else 0


def _filling(meter: Meter, fields: int, specifications: str, values: Sequence[Any]) -> float:
    widths = sum(map(float, _DIGITS.findall(specifications)))
    return widths + fields * max([_LONGEST_FLOAT, *map(meter.size, values)])


def _percent_formatting(meter: Meter, pattern: Any, arguments: Sequence[Any]) -> float:
    if not isinstance(pattern, str):
        return 0
    values = [x for given in arguments for x in (given if isinstance(given, tuple) else [given])]
    given_widths = pattern.count("*") * _widest(meter, values)
    return given_widths + _filling(meter, pattern.count("%"), pattern, values)


def _format_filter(meter: Meter, pattern: Any, arguments: Sequence[Any]) -> float:
    return _percent_formatting(meter, str(pattern), arguments)


def _brace_formatting(meter: Meter, pattern: Any, arguments: Sequence[Any]) -> float:
    fields = [
        (name, spec or "") for _, name, spec, _ in Formatter().parse(pattern) if name is not None
    ]
    specifications = " ".join(spec for _, spec in fields)
    if "{" in specifications or any("." in name or "[" in name for name, _ in fields):
        raise Overrun("has a format field whose size cannot be foreseen")
    return _filling(meter, len(fields), specifications, arguments)


OF_OPERATORS: dict[str, Cost] = {"*": _multiplying, "**": _raising, "%": _percent_formatting}

OF_STRING_METHODS: dict[str, Cost] = {
    **dict.fromkeys(["center", "ljust", "rjust", "zfill"], _padding),
    **dict.fromkeys(["strip", "lstrip", "rstrip"], _searching),
    **dict.fromkeys(["rfind", "rindex", "rsplit", "rpartition"], _searching),
    **dict.fromkeys(["format", "format_map"], _brace_formatting),
    "expandtabs": _padding_each_line,
    "join": _joining,
    "replace": _replacing,
}

OF_FILTERS: dict[str, Cost] = {
    "batch": _padding,
    "center": _padding,
    "format": _format_filter,
    "groupby": _beside_each_item,
    "indent": _padding_each_line,
    "join": _beside_each_item,
    "replace": _replacing,
    "round": _rounding,
    "sort": _sorting,
    "sum": _summing,
    "trim": _searching,
}

# These take a remainder, which for a string means formatting it.
OF_TESTS: dict[str, Cost] = dict.fromkeys(["divisibleby", "even", "odd"], _percent_formatting)
