"""Splits JSON Lines, one JSON array, or indented objects one after another, into rows."""

import io
from collections.abc import Iterator
from itertools import chain, islice

from kvfork._batch.strict_json import NESTING, tokens
from kvfork.cli.limits import MAX_CHARACTERS
from kvfork.cli.text_files import Line

_LOST = "so nothing after it could be read"


def json_values(lines: Iterator[Line]) -> Iterator[Line]:
    """The source text of each row, numbered by the line that it starts on."""
    filled = (line for line in lines if line.text.strip())
    for first in filled:
        start = first.text.strip()
        if not start.startswith(("{", "[")):
            yield first  # A bare string, or a title, tells nothing of the rows after it.
            continue
        head, spans_lines = [first], start == "{" or start.startswith("[")
        if not spans_lines and start.endswith((",", "[", "{")):
            # The object goes on, or else this line is damaged and the next is a row of its own.
            head += islice(filled, 1)
            spans_lines = not head[-1].text.startswith("{")
        yield from _by_brackets(chain(head, lines)) if spans_lines else chain(head, filled)
        return


def _by_brackets(lines: Iterator[Line]) -> Iterator[Line]:
    """Splits by counting brackets, so memory stays flat and a bad value spoils only itself."""
    in_array = False
    depth = number = 0
    source, problem = io.StringIO(), None
    for line in lines:
        start = 0
        for match in tokens(line.text):
            token = match[0]
            if depth == 0:
                if token == ",":
                    continue
                if token == ("]" if in_array else "["):
                    in_array = not in_array
                    continue
                number, start = line.number, match.start()
                source, problem = io.StringIO(), None
            depth = max(0, depth + NESTING.get(token, 0))
            if depth == 0:
                source.write(line.text[start : match.end()])
                yield Line(number, source.getvalue(), problem or line.problem)
        if depth > 0:
            source.write(line.text[start:])
            problem = problem or line.problem
            if source.tell() > MAX_CHARACTERS:
                yield Line(number, "", f"this row has over {MAX_CHARACTERS:,} characters, {_LOST}")
                return
    if depth > 0:
        yield Line(number, "", f"this row is never closed, {_LOST}")
    elif in_array:
        yield Line(line.number, "", "the array has no closing ]; the file may have been cut short")
