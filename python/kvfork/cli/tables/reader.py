"""Opens a file of rows with the reader for its format, and reads the simplest one itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from kvfork.cli import terminal
from kvfork.cli.failures import WrongCallError
from kvfork.cli.tables import file_format
from kvfork.cli.tables.csv_rows import read_csv
from kvfork.cli.tables.json_rows import read_json
from kvfork.cli.tables.rows import ReadOptions, Row, Schema, Table, folded
from kvfork.cli.text_files import Line, can_reread, open_text


@contextmanager
def open_table(path: str, schema: Schema, options: ReadOptions) -> Iterator[Table]:
    """Reads only as far as the header; the rows are read as they are asked for."""
    with open_text(path, options.encoding) as file:
        form = options.format or file_format.by_suffix(path)
        if form is None:
            form, lines = file_format.by_start(file, schema, options)
        else:
            lines = iter([Line(1, file.read())] if form == "whole" else file)
        read = {"json": read_json, "csv": read_csv}.get(form, _read_lines)
        yield read(file.name, lines, schema, options)


def count_rows(path: str, schema: Schema, options: ReadOptions) -> int | None:
    """For a progress bar. None for input that can be read only once."""
    if not can_reread(path):
        return None
    with terminal.silenced(), open_table(path, schema, options) as table:
        return sum(1 for _ in table.rows)


def _read_lines(name: str, lines: Iterator[Line], schema: Schema, options: ReadOptions) -> Table:
    for field in options.columns:
        flag = "--text-column" if field == schema.text else f"--{field}-column"
        terminal.warn(f"{flag} has no effect, because {name} is read as plain text")
    for wanted in options.keep:
        if folded(wanted) not in schema.text_names:
            raise WrongCallError(
                f"--keep {wanted}: {name} is read as lines, whose only field is {schema.text}; "
                "use --input-format if it is CSV or JSON"
            )

    def row(line: Line) -> Row:
        # Spaces at the end of a line cannot be seen, yet they change what a model does next.
        text = line.text.rstrip()
        kept = dict.fromkeys(options.keep, text)
        return Row(line.number, {schema.text: text}, kept, line.problem)

    return Table(name, "lines", options.keep, (row(line) for line in lines if line.text.strip()))
