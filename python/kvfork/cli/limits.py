"""How large the commands' inputs may be. docs/limits.md states these, and changes with them."""

# For a line, a row or a document. The longest contexts hold about a tenth of this.
MAX_CHARACTERS = 50_000_000

# How much of a table's start is searched for its header.
HEAD_LINES = 50
HEAD_CHARACTERS = 1_000_000

MAX_QUESTIONS = 100_000
MAX_WORDS = 1_000_000

MAX_REPORTS = 20  # Of one kind, on stderr.
