"""A cached property for what is slow to compute, and belongs to one caller's text."""

from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

Value = TypeVar("Value", covariant=True)


class unlocked_cached_property(cached_property[Value]):  # noqa: N801
    """Before Python 3.12, cached_property holds one lock for all instances while it computes."""

    def __set_name__(self, owner: type[Any], name: str) -> None:
        super().__set_name__(owner, name)
        self.lock = nullcontext()
