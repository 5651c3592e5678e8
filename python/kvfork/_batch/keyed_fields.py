"""A row's fields as --resume compares them.

Where a default gives a row another result than release 0.1.0 did, that enters the row's key. So an
output of that release goes on if it holds what would be written today, and is refused otherwise.
"""

from kvfork._batch.fields import SEPARATOR, Fields, has_unspaced_script
from kvfork.model import Model


class KeyedFields:
    """`bos` is the flag's value, which a row's own overrides."""

    def __init__(self, model: Model, bos: bool | str | None) -> None:
        tokenizer = model._engine.tokenizer
        named = tokenizer.named_ids.get("bos_token", tokenizer.files.config.get("bos_token_id"))
        self.adds_bos = tokenizer.adds_bos
        self._bos = bos
        self._start = None if tokenizer.adds_bos else tokenizer.bos_id
        self._start_is_named = self._start == named

    def of_prompt(self, fields: Fields) -> Fields:
        asked = fields.get("bos", self._bos) is True and "messages" not in fields
        return self._keyed(fields, starts_anew=asked and not self._start_is_named)

    def of_prompt_after_prefix(self, penalty: float | None, fields: Fields) -> Fields:
        counts = fields.get("repetition_penalty", penalty) not in (None, 1)
        return {**self.of_prompt(fields), **({"counts_prefix": True} if counts else {})}

    def of_scored(self, fields: Fields) -> Fields:
        """For a row without a prefix."""
        if fields.get("bos", self._bos) is not None:
            return self.of_prompt(fields)
        context = fields.get("context") or ""
        is_first = isinstance(context, str) and not context.strip()
        return self._keyed(fields, starts_anew=is_first and isinstance(fields.get("text"), str))

    def of_words(self, fields: Fields) -> Fields:
        by_character = has_unspaced_script(fields.get("text"))
        return {**self.of_prompt(fields), **({"by_character": True} if by_character else {})}

    def _keyed(self, fields: Fields, *, starts_anew: bool) -> Fields:
        keyed = {name: value for name, value in fields.items() if (name, value) != (SEPARATOR, "")}
        if starts_anew and self._start is not None:
            keyed["start_token"] = self._start
        return keyed
