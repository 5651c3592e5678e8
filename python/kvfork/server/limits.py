"""How much one request, or one owner, may ask for. docs/limits.md states these."""

from dataclasses import dataclass

MAX_ROWS = 1024
"""Prompts times samples, texts, or questions times options."""
MAX_SAMPLES = 128
MAX_CANDIDATES = 65_536
MAX_TOP_LOGPROBS = 20
MAX_REPLY_TOKENS = 1_048_576
"""The tokens of one reply, where each alternative in `top_logprobs` counts as one."""
MAX_WINDOW_TOKENS = 8_388_608
"""In all the windows of a score. Each is read afresh, so a small stride multiplies the work."""
MAX_SOURCES = 20
"""For each answer."""
MAX_PASSAGES = 100
"""That a search gives."""
MAX_QUERY_CHARACTERS = 10_000
MAX_FIELDS = 256
"""Of a schema to extract. Each is a question."""
MAX_NAME_CHARACTERS = 256
MAX_TEMPLATE_ARGS_CHARACTERS = 262_144
"""Of `chat_template_kwargs` as JSON. A document keeps them, whether or not they make tokens."""
MAX_MESSAGES = 2048
"""As at OpenAI. Some templates take time by the square of this."""
MAX_TOOLS = 1024
MAX_STOPS = 32
MAX_STOP_CHARACTERS = 256
MAX_IDLE_SECONDS = 75
"""Longer than clients and proxies keep a connection, so that none is closed just as they use it."""
MAX_SILENT_SECONDS = 10
"""From a connection's start to the end of its first request's headers."""
SPARE_FILES = 128
"""What connections leave of `ulimit -n`, for the store and the rest of the process."""
LARGE_BODY_BYTES = 65_536
"""Larger bodies are parsed and tokenised one at a time, as that takes 160 times their size."""
THREADS = 4
"""For each owner's work outside the engine."""


@dataclass(frozen=True)
class Limits:
    """Those that the operator may change."""

    body_bytes: int = 4_000_000
    requests: int = 128
    """In progress at once, for each owner."""
    documents: int = 1024
    """For each owner."""
    stall_seconds: float = 60
    """How long a client may take to send its body, or to make room for a stream's next event."""
    shutdown_seconds: int = 300
    upload_bytes: int = 100_000_000
    """Of a body with a file, and of all such bodies that an owner has in memory."""
