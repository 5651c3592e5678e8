"""What reading one file may take. docs/limits.md states these, and changes with them."""

MAX_FILE_BYTES = 500_000_000
MAX_UNPACKED_BYTES = 100_000_000  # Of a Word document's XML. Its pictures are never unpacked.

# For a format other than plain text. A PDF of 5,000 pages takes a small part of each.
MAX_READER_SECONDS = 120
MAX_READER_BYTES = 3_000_000_000

MAX_READERS = 4  # Further files wait their turn.
