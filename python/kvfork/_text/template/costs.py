"""The operations whose result or time can be far greater than their operands.

Each has an estimate from above, in characters, of the meter, the subject and the other arguments.
Any other operation is checked after it has run.
"""

import codecs
import math
import re
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from string import Formatter
from typing import Any, TypeAlias

from markupsafe import Markup, escape

from kvfork._text.template.meter import Meter, Unbounded

Cost: TypeAlias = Callable[[Meter, Any, Sequence[Any]], float]

_COMPARISONS_PER_CHARACTER = 64  # Time that allocates nothing is charged at this discount.
_LONGEST_FLOAT = 320
_LONGEST_ESCAPE = 10
_LONGEST_CHARACTER_NAME = 100
_STEP_IN_PYTHON = 16  # What one turn of an interpreted loop is charged.
_LIPSUM_WORDS = 100  # In a paragraph, by default.
_DIGITS = re.compile(r"\d+")
_RUN = re.compile(r"\s+|\S+", re.ASCII)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _squared_runs(text: str) -> int:
    """For work that is quadratic in each word, and in each gap."""
    return sum((run.end() - run.start()) ** 2 for run in _RUN.finditer(text))


def _count(value: object) -> int:
    return len(value) if isinstance(value, Sized) else 1


def _widest(meter: Meter, arguments: Sequence[Any]) -> int:
    """An integer stands for that many spaces or items."""
    return max((abs(x) if isinstance(x, int) else meter.size(x) for x in arguments), default=0)


def _padding(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    return _widest(meter, arguments)


def _padding_each_line(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    text = _text(subject)
    return (len(text.splitlines()) + text.count("\t") + 1) * _widest(meter, arguments)


def _beside_each_item(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    return _count(subject) * sum(len(str(x)) for x in arguments)


def _joining(meter: Meter, separator: Any, arguments: Sequence[Any]) -> float:
    return len(separator) * sum(map(_count, arguments))


def _replacing(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    if len(arguments) < 2:
        return 0  # The call will fail.
    old, new, *rest = arguments
    spell = _text if isinstance(subject, bytes) and isinstance(old, bytes) else str
    times = spell(subject).count(spell(old))
    if isinstance(old, Markup) or isinstance(new, Markup):  # The subject may be escaped first.
        times = max(times, escape(subject).count(str(old)))
    if rest and isinstance(rest[0], int) and rest[0] >= 0:
        times = min(times, rest[0])
    return times * len(spell(new))


def _translating(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    table = arguments[0] if arguments else ()
    values = table.values() if isinstance(table, Mapping) else table
    return len(subject) * max(map(_count, values), default=1)


def _transcoding(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    for name in arguments:
        with suppress(LookupError):
            if codecs.lookup(str(name)).name in ("idna", "punycode"):
                return len(subject) ** 2 * _STEP_IN_PYTHON
    by_name = "namereplace" in arguments
    return len(subject) * (_LONGEST_CHARACTER_NAME if by_name else _LONGEST_ESCAPE)


def _wrapping(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    """What is left of a long word is copied for each line that it fills."""
    text, (width, _, line_end, _) = str(subject), arguments
    if not width >= 1:
        return math.inf
    copied: float = _squared_runs(text) / width / _COMPARISONS_PER_CHARACTER
    return copied + len(text) * (_STEP_IN_PYTHON + _count(line_end))


def _stripping_tags(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    """Some releases of MarkupSafe copy the text for each tag."""
    text = str(subject)
    return text.count("<") * len(text) / _COMPARISONS_PER_CHARACTER


def _linking(meter: Meter, subject: Any, arguments: Sequence[Any]) -> float:
    text = str(escape(subject))
    return _squared_runs(text) + len(text) * (_STEP_IN_PYTHON + sum(map(len, map(str, arguments))))


def of_lipsum(meter: Meter, arguments: Sequence[Any]) -> float:
    """Paragraphs times words."""
    return 4 * _STEP_IN_PYTHON * max(_widest(meter, arguments), _LIPSUM_WORDS) ** 2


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
    if not isinstance(pattern, str | bytes):
        return 0
    text = _text(pattern)
    values = [x for given in arguments for x in (given if isinstance(given, tuple) else [given])]
    given_widths = text.count("*") * _widest(meter, values)
    return given_widths + _filling(meter, text.count("%"), text, values)


def _format_filter(meter: Meter, pattern: Any, arguments: Sequence[Any]) -> float:
    return _percent_formatting(meter, str(pattern), arguments)


def _brace_formatting(meter: Meter, pattern: Any, arguments: Sequence[Any]) -> float:
    fields = [
        (name, spec or "") for _, name, spec, _ in Formatter().parse(pattern) if name is not None
    ]
    specifications = " ".join(spec for _, spec in fields)
    if "{" in specifications:
        raise Unbounded("has a format field inside another, as in '{:{}}'")
    paths = sum("." in name or "[" in name for name, _ in fields)
    reached = paths * max(map(meter.reach, arguments), default=0)
    return reached + _filling(meter, len(fields), specifications, arguments)


OF_OPERATORS: dict[str, Cost] = {"*": _multiplying, "**": _raising, "%": _percent_formatting}

# Of strings, bytes and integers.
OF_METHODS: dict[str, Cost] = {
    **dict.fromkeys(["center", "ljust", "rjust", "zfill", "to_bytes"], _padding),
    **dict.fromkeys(["strip", "lstrip", "rstrip"], _searching),
    **dict.fromkeys(["rfind", "rindex", "rsplit", "rpartition"], _searching),
    **dict.fromkeys(["format", "format_map"], _brace_formatting),
    **dict.fromkeys(["encode", "decode"], _transcoding),
    "expandtabs": _padding_each_line,
    "join": _joining,
    "replace": _replacing,
    "translate": _translating,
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
    "striptags": _stripping_tags,
    "sum": _summing,
    "trim": _searching,
    "urlize": _linking,
    "wordwrap": _wrapping,
}

# These get every argument of their filter in its place, even those given by name or left out.
POSITIONAL = frozenset([_replacing, _wrapping])

# These take a remainder, which for a string means formatting it.
OF_TESTS: dict[str, Cost] = dict.fromkeys(["divisibleby", "even", "odd"], _percent_formatting)
