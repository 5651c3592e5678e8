"""Closes the gaps between a JSON schema and what llguidance enforces of it.

llguidance knows no leap years, holds numbers as doubles, and divides in 32 bits.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from kvfork.errors import InputError

_Schema = dict[str, Any]

_BY_FOUR = "(?:0[48]|[2468][048]|[13579][26])"
_YEAR = "(?:[1-9]...|0[1-9]..|00[1-9].|000[1-9])"
_DAY = rf"^(?:(?:..{_BY_FOUR}|{_BY_FOUR}00)-02-29|{_YEAR}-(?:02-(?:[01].|2[0-8])|(?:0[^2]|1.)-..))"
# No second 60: it is real only at 27 instants so far, and most parsers refuse those too.
_CALENDAR = {"date": _DAY, "time": "^..:..:[0-5]", "date-time": _DAY + "...:..:[0-5]"}

_FORMATS = {*_CALENDAR, "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"}

# llguidance refuses these keywords even where they rule nothing out, as zod writes them.
_VACUOUS = {"propertyNames": {"type": "string"}, "uniqueItems": False}

# What llguidance refuses.
_BEYOND_A_GRAMMAR = {"uniqueItems", "contains", "minContains", "maxContains", "propertyNames"}
_BEYOND_A_GRAMMAR |= {"not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
_BEYOND_A_GRAMMAR |= {"dependencies", "dependentRequired", "dependentSchemas"}
_LOOKS_AROUND = re.compile(r"\(\?<?[=!]|\\[bB1-9]")
_WIDEST_BOUND = 9 * 10**18

_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}
_DATA = {"const", "enum", "default", "examples"}
_JOINS = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties"}
_HOLDS_STEPS = _JOINS | {
    "multipleOf",
    "properties",
    "additionalProperties",
    "items",
    "prefixItems",
    "additionalItems",
}
# Each inclusive bound, its exclusive twin, and the side on which the allowed numbers lie.
_BOUNDS = [("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1)]
_SAFE_DIGITS = 15
_STEP_DIGITS = 8


def enforceable(source: str) -> str:
    """The schema with its calendar rules spelled out. Refuses a number that would be rounded."""
    schema = json.loads(source)
    parts = list(_subschemas(schema))
    _check_steps(parts)
    for part in parts:
        _check_numbers(part)
        for keyword, value in _VACUOUS.items():
            if keyword in part and part[keyword] == value:
                del part[keyword]
        rules, others = list(_further_rules(part)), part.get("allOf", [])
        if rules and isinstance(others, list):
            part["allOf"] = others + rules
    return json.dumps(schema)


def for_a_tool(source: str, *, is_strict: bool) -> _Schema:
    """A caller seldom writes a tool's schema, so this mends what the usual generators write.

    If it `is_strict`, all that is valid under the result is valid under the source.
    """
    schema: _Schema = json.loads(source)
    parts = list(_subschemas(schema))
    for part in parts:
        _define_target(schema, part)
    for part in parts:
        if isinstance(part.get("format"), str) and part["format"] not in _FORMATS:
            del part["format"]  # Such as "binary". To JSON Schema it is only a note.
        if isinstance(choices := part.get("anyOf"), list):  # zod's `optional` has this one.
            part["anyOf"] = [choice for choice in choices if choice != {"not": {}}]
        for bound, _, side in _BOUNDS:  # Those of a type, such as int64.
            if isinstance(number := part.get(bound), int | float) and -side * number >= 2**63:
                part[bound] = -side * _WIDEST_BOUND
        if not is_strict:
            _loosen(part)
    return schema


def _define_target(schema: _Schema, part: _Schema) -> None:
    """zod refers to the first property that has a schema. That gets a definition."""
    if not (pointer := str(part.get("$ref"))).startswith("#/properties/"):
        return
    target: Any = schema
    with suppress(LookupError, TypeError, ValueError):  # llguidance names the fault.
        for step in pointer.split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step]
        name = pointer[1:].replace("/", ".")
        schema.setdefault("$defs", {})[name] = target
        part["$ref"] = f"#/$defs/{name}"


def _loosen(part: _Schema) -> None:
    """Leaves to the model, which sees the whole schema, what no grammar holds it to."""
    dropped = set(_BEYOND_A_GRAMMAR)
    if _LOOKS_AROUND.search(str(part.get("pattern")).replace("\\\\", "")):
        dropped.add("pattern")
    if part.get("properties"):
        dropped |= {"minProperties", "maxProperties"}
    for keyword in dropped & part.keys():
        del part[keyword]
    if "oneOf" in part and "anyOf" not in part:
        part["anyOf"] = part.pop("oneOf")


def listed_strings(source: str) -> list[str]:
    """Those of every `enum` and `const` in a schema."""
    parts = list(_subschemas(json.loads(source)))
    enums = (part["enum"] for part in parts if isinstance(part.get("enum"), list))
    values = [*(value for enum in enums for value in enum), *(part.get("const") for part in parts)]
    return [value for value in values if isinstance(value, str)]


def has_open_strings(source: str) -> bool:
    """Whether any part of a schema takes strings that it does not list."""
    return any(
        "string" in str(part.get("type")) and not part.keys() & {"enum", "const"}
        for part in _subschemas(json.loads(source))
    )


def _subschemas(value: object) -> Iterator[_Schema]:
    """Those under unknown keywords too, since a $ref may point there."""
    if isinstance(value, list):
        for item in value:
            yield from _subschemas(item)
    elif isinstance(value, dict):
        yield value
        for keyword, item in value.items():
            if keyword in _NAMED_SCHEMAS and isinstance(item, dict):
                yield from _subschemas(list(item.values()))
            elif keyword not in _DATA:
                yield from _subschemas(item)


def _numbers(value: object) -> Iterator[float]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield value


def _excluded(part: _Schema, bound: str, exclusive: str) -> Iterator[float]:
    # In draft 4, the exclusive keyword is a flag on the other.
    return _numbers(part.get(bound if part.get(exclusive) is True else exclusive))


def _further_rules(part: _Schema) -> Iterator[_Schema]:
    if isinstance(name := part.get("format"), str) and name in _CALENDAR:
        yield {"pattern": _CALENDAR[name]}
    # In a range narrower than 1, llguidance admits the whole number that is nearest to zero, even
    # an excluded one. So the range starts at the next number that is sure to survive.
    for bound, exclusive, side in _BOUNDS:
        for number in _excluded(part, bound, exclusive):
            places = _SAFE_DIGITS - len(str(abs(int(number))))
            if number == int(number) and number * side >= 0 and places > 0:
                yield {bound: round(number + side * 10**-places, places)}


def _check_numbers(part: _Schema) -> None:
    for keyword in ("const", "enum", "minimum", "maximum"):
        for number in _numbers(part.get(keyword)):
            # That one is rounded up, and then cut back to 64 bits.
            if not _survives(number) and (keyword, number) != ("maximum", 2**63 - 1):
                raise _rounded(keyword, number)
    for bound, exclusive, _ in _BOUNDS:
        for number in _excluded(part, bound, exclusive):
            if not _survives(number) or abs(number) >= 2**53:  # Its neighbour must survive too.
                raise _rounded(exclusive, number)


def _survives(number: float) -> bool:
    """Whether llguidance reads this number, and writes it, as it is."""
    if isinstance(number, int) and abs(number) <= 2**53:
        return True
    if abs(number) >= 2**53:
        digits = str(abs(int(number))).rstrip("0")
        return abs(number) < 2**63 and len(digits) <= _SAFE_DIGITS and float(number) == number
    # Its parser divides the digits by a power of ten, after it has rounded both.
    whole, places = _digits(Decimal(repr(number)))
    return places <= 308 and float(whole) / float(10**places) == abs(number)


def _digits(number: Decimal) -> tuple[int, int]:
    """A number's size, as a whole number and its decimal places."""
    places = max(0, -int(number.as_tuple().exponent))
    numerator, denominator = number.as_integer_ratio()
    return abs(numerator) * 10**places // denominator, places


def _check_steps(parts: list[_Schema]) -> None:
    numbers = [number for part in parts for number in _numbers(part.get("multipleOf"))]
    steps = [_digits(Decimal(repr(number).removesuffix(".0"))) for number in numbers]
    for number, (whole, places) in zip(numbers, steps, strict=True):
        if whole != 1 and (whole >= 10**_STEP_DIGITS or places > _STEP_DIGITS):
            raise _rounded("multipleOf", number, _STEP_DIGITS)

    # Steps that apply to one value are multiplied. Which of them do is not worked out here.
    if len(steps) > 1 and any(map(_joins_steps, parts)):
        finest = max(places for _, places in steps)
        scaled = {whole * 10 ** (finest - places) for whole, places in steps}
        common = 1
        for step in scaled:
            common = math.lcm(common, step)
            if common * max(scaled) >= 2**32 or common >= 10**_STEP_DIGITS or finest > _STEP_DIGITS:
                raise InputError(
                    "json_schema joins schemas whose values of multipleOf are too large to combine "
                    "exactly; give each number one multipleOf, outside any allOf"
                )


def _joins_steps(part: _Schema) -> bool:
    keywords = _HOLDS_STEPS.intersection(part)
    return "allOf" in keywords or (len(keywords) > 1 and not _JOINS.isdisjoint(keywords))


def _rounded(keyword: str, number: float, digits: int = _SAFE_DIGITS) -> InputError:
    return InputError(
        f"json_schema has {number!r:.40} in {keyword}, which cannot be enforced without rounding; "
        f"give a number of at most {digits} digits, or use a string with a pattern"
    )
