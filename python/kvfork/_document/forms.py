"""How a model is led from its draft to a value of each type.

It writes the value as it would in prose, and that is turned into JSON. Made to write JSON's own
spelling, a small model turns 17,786 into 17.786, and 31 March 2028 into 3138-03-01.
"""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from kvfork._generation.form import Form
from kvfork._generation.grammar import Grammar, as_schema, field_schema
from kvfork._generation.guide import Guide
from kvfork._generation.schema import has_open_strings, listed_strings
from kvfork._runtime.vocabulary import Vocabulary
from kvfork._text.values import dates_in, has_number_in_words, numbers_in
from kvfork.errors import InputError

_LEAD_IN = "\n\nIn short, the answer is:"
# The other one invites a full stop, which a number's grammar would take for a decimal point.
_LEAD_IN_TO_ANY_NUMBER = "\n\nAnswer: "
_YES_OR_NO = [("Yes", "true"), ("yes", "true"), ("No", "false"), ("no", "false")]
_MOST_OPTIONS = 256
_STARTS = {"number": "-0123456789", "string": '"', "boolean": "tf", "structure": "{["}
_PLAIN_OBJECT = {"type", "title", "description", "$schema", "$defs", "definitions"}
_PLAIN_OBJECT |= {"properties", "required", "additionalProperties"}


class Value:
    """What a schema asks for. An object of one field asks for that field's value."""

    def __init__(self, vocabulary: Vocabulary, schema: Grammar) -> None:
        self._schema, self._around = schema, ("", "")
        root = json.loads(schema.source)
        fields = root.get("properties")
        is_plain = root.keys() <= _PLAIN_OBJECT and root.get("type") == "object"
        if is_plain and isinstance(fields, dict) and len({*fields, *root.get("required", ())}) == 1:
            for key, field in fields.items():
                with suppress(InputError):  # It has a meaning only in its place.
                    own = as_schema(schema.setting, field_schema(root, field))
                    Guide(vocabulary, own, ignore_eos=False)
                    self._schema, self._around = own, (f"{{{json.dumps(key)}: ", "}")
        self._guide = guide = Guide(vocabulary, self._schema, ignore_eos=False)
        self.types = {name for name, starts in _STARTS.items() if any(map(guide.may_start, starts))}
        self.is_nullable = guide.admits("null")

    def null(self) -> Form:
        return self._wrapped(Form(Grammar("regex", "null")))

    def form_after(self, draft: str) -> tuple[str, Form]:
        """What goes between the draft and the value, and the value's form."""
        if choices := self._choices(draft):
            return _LEAD_IN, self._wrapped(Form.of_choice(choices))
        if self.types == {"string"}:
            # A quote that is a token of its own, after a space, derails a model.
            opened = replace(self._schema, written='"')
            return f'{_LEAD_IN} "', self._wrapped(Form(opened, before='"'))
        lead_in = _LEAD_IN_TO_ANY_NUMBER if self.types == {"number"} else f"{_LEAD_IN} "
        return lead_in, self._wrapped(Form(self._schema))

    def _choices(self, draft: str) -> dict[str, str]:
        if self.types == {"boolean"}:
            return self._admitted(_YES_OR_NO)
        if self.types == {"number"} and not has_number_in_words(draft):
            numbers = self._admitted(numbers_in(draft))
            # The draft may have a small one as a word.
            return numbers and self._small_numbers | {x: x for x in numbers.values()} | numbers
        if self.types == {"string"}:
            return self._options or self._dates(draft)
        return {}

    def _dates(self, draft: str) -> dict[str, str]:
        """For a schema that takes a date only as ISO 8601 writes it."""
        if self._guide.may_start('"x'):
            return {}
        dates = [(spelled, date) for spelled, date in dates_in(draft) if self._guide.admits(date)]
        # Where one spelling has two readings, the model chooses between them in ISO's.
        readings = Counter(spelled for spelled, _ in set(dates))
        return {x if readings[x] == 1 else date.strip('"'): date for x, date in dates}

    @cached_property
    def _options(self) -> dict[str, str]:
        """For a schema that lists all its strings: each, and then its other usual spellings."""
        source = self._schema.source
        listed = [] if has_open_strings(source) else listed_strings(source)
        if len(listed) > _MOST_OPTIONS or not all(listed):
            return {}
        spellings = (str, str.lower, str.capitalize, lambda text: text.replace("_", " "))
        values = [(option, json.dumps(option, ensure_ascii=False)) for option in listed]
        bare = self._admitted((spell(x), value) for spell in spellings for x, value in values)
        # Refused its article, a model takes any option that starts with a T.
        return {f"{the} {x}": value for the in ("The", "the") for x, value in bare.items()} | bare

    @cached_property
    def _small_numbers(self) -> dict[str, str]:
        return self._admitted((str(number), str(number)) for number in range(100))

    def _admitted(self, readings: Iterable[tuple[str, str]]) -> dict[str, str]:
        """The first reading of each spelling that the schema allows."""
        found: dict[str, str] = {}
        for spelling, value in readings:
            if spelling not in found and self._guide.admits(value):
                found[spelling] = value
        return found

    def _wrapped(self, form: Form) -> Form:
        return replace(form, before=self._around[0] + form.before, after=self._around[1])
