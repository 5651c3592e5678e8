"""How large the commands' inputs may be. docs/limits.md states these, and changes with them."""

# For a line, a row or a document. The longest contexts hold about a tenth of this.
MAX_CHARACTERS = 50_000_000
# The cells and lines of a table's row, or the commas and brackets of a JSON value. Parsing makes an
# object for each, so it is these that bound its memory. Quoted ones count: that needs no parsing.
MAX_PARTS = 5_000_000
MAX_COLUMNS = 20_000  # Excel has 16,384.

# How much of a table's start is searched for its header.
HEAD_LINES = 50
HEAD_CHARACTERS = 1_000_000

MAX_QUESTIONS = 100_000
MAX_WORDS = 1_000_000

MAX_BATCH_SIZE = 1024
MAX_REPORTS = 20  # Of one kind, on stderr.
