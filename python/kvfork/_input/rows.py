"""One text or many, in any of the forms that callers have them. Each is a row of the call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, cast

from kvfork._input.arguments import as_choice, as_string, as_token_ids, is_list, plain, refuse
from kvfork.errors import Error, InputError

T = TypeVar("T")


class Array(Protocol):
    """A NumPy array, a torch tensor or a pandas column."""

    def tolist(self) -> Any: ...


Text: TypeAlias = str | Sequence[int] | Array
Texts: TypeAlias = Text | Sequence[Text]
OnError: TypeAlias = Literal["raise", "return"]


def as_text(name: str, value: object) -> str | list[int]:
    value = plain(value)
    if isinstance(value, str):
        return as_string(name, value)
    if not is_list(value):
        refuse(name, value, "a string or a list of token ids")
    return as_token_ids(name, value)


def as_one_text(call: str, name: str, value: object) -> str | list[int]:
    """For a call that has no rows, whose caller may expect it to take a list as others do."""
    items = plain(value)
    if isinstance(items, list | tuple) and any(isinstance(x, str) or is_list(x) for x in items[:1]):
        raise InputError(f"{call} takes one text, not a list of them; call it for each")
    return as_text(name, items)


@dataclass(frozen=True)
class Rows:
    """A call's rows, not yet checked, so that each can fail alone."""

    items: list[Any]
    single: bool
    """The caller gave one row, not a list, and gets one result."""
    errors: OnError = "raise"
    masks: list[Any] | None = None

    @classmethod
    def of_texts(cls, name: str, texts: object) -> "Rows":
        texts = plain(texts)
        if isinstance(texts, str):
            return cls([texts], single=True)
        if isinstance(texts, Mapping) and "input_ids" in texts:
            raise InputError(f'{name} is a tokenizer\'s output; pass its "input_ids" and its mask')
        if not is_list(texts):
            refuse(name, texts, "a string, a list of token ids, or a list of those")
        items = [plain(item) for item in texts]
        if items and all(isinstance(item, int | float) for item in items):
            return cls([items], single=True)
        return cls(items, single=False)

    @classmethod
    def of_conversations(cls, messages: Any) -> "Rows":
        if not is_list(messages):
            refuse("messages", messages, 'a list such as [{"role": "user", "content": "Hi"}]')
        items = list(messages)
        if items and isinstance(items[0], Mapping):
            return cls([items], single=True)
        return cls(items, single=False)

    @classmethod
    def of_part(cls, count: int) -> "Rows":
        """For work on some of a call's rows, whose errors go back to those rows."""
        return cls([None] * count, single=False, errors="return")

    def __len__(self) -> int:
        return len(self.items)

    def each(self, name: str, values: Any) -> list[Any]:
        """Checks that a list has one value a row."""
        listed = list(values)
        if len(listed) != len(self):
            raise InputError(
                f"{name} has {len(listed)} values, but the call has {len(self)} "
                f"row{'s' * (len(self) != 1)}; give one value, or one for each row"
            )
        return listed

    def spread(self, name: str, value: Any) -> list[Any]:
        """One value a row, from a list of them or from one for all."""
        return self.each(name, value) if is_list(value) else [value] * len(self)

    def with_options(self, attention_mask: object = None, errors: OnError = "raise") -> "Rows":
        as_choice("errors", errors, "raise", "return")
        if attention_mask is None:
            return self if errors == self.errors else replace(self, errors=errors)
        masks = self.each("attention_mask", Rows.of_texts("attention_mask", attention_mask).items)
        return replace(self, errors=errors, masks=masks)

    def text(self, name: str, row: int) -> str | list[int]:
        """Checked, and without its padding."""
        text = as_text(name, self.items[row])
        if self.masks is None or self.masks[row] is None:
            return text
        if isinstance(text, str):
            raise InputError(
                "attention_mask goes with token ids; a string has no padding, so drop it"
            )
        return text[self.unpadded_span(row, len(text))]

    def unpadded_span(self, row: int, length: int) -> slice:
        """Where a padded row's real tokens are."""
        if self.masks is None or (mask := self.masks[row]) is None:
            return slice(0, length)
        if not is_list(mask) or any(flag not in (0, 1) for flag in mask):
            refuse("attention_mask", mask, "zeros and ones")
        flags = list(mask)
        if len(flags) != length:
            raise InputError(f"attention_mask has {len(flags)} entries for {length} tokens")
        start = flags.index(1) if 1 in flags else 0
        span = slice(start, start + flags.count(1))
        if 0 in flags[span]:
            raise InputError(
                f"attention_mask has a hole at position {flags.index(0, start)}; padding may be "
                "only at the ends, so drop the masked tokens yourself"
            )
        return span

    def try_map(self, make: Callable[[int], T]) -> list[T | Error]:
        """`make(row)` for every row. A row's error fails the call, or stands in its place."""
        results: list[T | Error] = []
        for row in range(len(self)):
            try:
                results.append(make(row))
            except Error as error:
                results.append(self.fail(row, error))
        return results

    def map(self, make: Callable[[int], T]) -> list[T]:
        """For a call that takes no `errors`."""
        return cast(list[T], self.try_map(make))

    def fail(self, row: int, error: Error) -> Error:
        """Raises a row's error with the row's number, or returns it to go in the result."""
        if self.errors == "return":
            return error.with_traceback(None)  # Frames would keep the call's prefixes held.
        error.row = None if self.single else row
        raise error

    def shape(self, results: list[T]) -> T | list[T]:
        return results[0] if self.single else results
