"""A generation as a record of results."""

import kvfork
from kvfork.cli.tables import Record

# What a row that failed has in place of its results.
FAILURE: Record = {
    "text": None,
    "finish_reason": "error",
    "prompt_tokens": None,
    "cached_tokens": None,
    "truncated_tokens": None,
    "token_ids": None,
    "logprobs": None,
    "top_logprobs": None,
}


def as_record(generation: kvfork.Generation) -> Record:
    return {name: getattr(generation, name) for name in FAILURE}
