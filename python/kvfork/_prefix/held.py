"""A prefix as the jobs see it. The public `Prefix` is a handle on one."""

from dataclasses import dataclass

from kvfork import _native
from kvfork._input.arguments import refuse
from kvfork._input.cached import unlocked_cached_property
from kvfork._prefix.origin import Origin
from kvfork._runtime.engine import Engine
from kvfork._text.seam import Seam


@dataclass(frozen=True, eq=False)
class HeldPrefix:
    engine: Engine
    native: _native.Prefix
    origin: Origin

    def __len__(self) -> int:
        return len(self.native)

    @unlocked_cached_property
    def seam(self) -> Seam:
        return Seam(self.engine.tokenizer, self.origin.pieces, self.native.tokens)

    @unlocked_cached_property
    def first_token(self) -> int | None:
        return next((token for token in self.native.tokens if token != _native.NO_TOKEN), None)


def as_prefix(value: object) -> HeldPrefix | None:
    if value is not None and not isinstance(value, HeldPrefix):
        refuse("prefix", value, "a Prefix, such as model.prefix(text) or document.prefix")
    return value
