"""A user's program, for `mypy --strict` to check against an installed kvfork. It is never run."""

from typing import TYPE_CHECKING

import kvfork

if TYPE_CHECKING:
    from typing_extensions import assert_type

with kvfork.load("owner/name", dtype="int8") as model:
    document = model.read("The tenant pays for heating.")
    assert_type(document.ask("Who pays?"), kvfork.Generation)
    assert_type(document.ask(["Who pays?", "For what?"]), list[kvfork.Generation])
    assert_type(model.generate("Once", max_new_tokens=4).token_ids, list[int])
    assert_type(model.score("Owls hunt.").logprob, float)
    assert_type(kvfork.__version__, str)

    # --strict reports an ignore that is not needed, so each of these must be an error.
    model.generate("Once", max_tokens=4)  # type: ignore[call-overload]
    kvfork.load("owner/name", threads="all")  # type: ignore[arg-type]
