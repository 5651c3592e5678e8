"""How large the library's inputs may be. docs/limits.md states these, and a test holds it to them.

Each is far above what people bring, so that only a mistake or a hostile file meets one.
"""

MAX_TEXT_CHARACTERS = 50_000_000
MAX_COUNTED_CHARACTERS = 250_000
"""Of a text that does not fit. A longer one is tokenised only in part."""
MAX_MESSAGES = 10_000
MAX_SAMPLES = 65_536
MAX_SOURCES = 1000
MAX_NAME_CHARACTERS = 4096
"""Of a document in a library."""
MAX_STOPS = 1024
MAX_STOP_CHARACTERS = 4096
MAX_GRAMMAR_CHARACTERS = 1_000_000
"""Of a regex, or of a schema as JSON."""
MAX_GRAMMAR_CLASSES = 10_000
MAX_FOLDED_CLASSES = 1000
MAX_REFERENCE_LEVELS = 50_000
"""The depths of all a schema's references, added up."""
MAX_REQUIRED = 20_000

# Of messages, template variables and schemas.
MAX_DATA_DEPTH = 128
MAX_DATA_VALUES = 1_000_000

MAX_TOKENIZER_BYTES = 256_000_000
# Of each of a model's other files that Python reads.
MAX_SETTINGS_BYTES = 64_000_000

# A rendered chat may have these characters, plus this many times those of its data.
TEMPLATE_SPARE_CHARACTERS = 4_000_000
TEMPLATE_GROWTH = 4
