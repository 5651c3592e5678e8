"""`kvfork extract`: fills in a schema for each document, and writes a table."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import click

import kvfork
from kvfork._batch import runner
from kvfork._batch.fields import given
from kvfork._batch.jobs import Record
from kvfork._files.reading import file_bytes, is_plain_text, read_with_doubts
from kvfork.cli import failures, terminal
from kvfork.cli.document_files import find_documents
from kvfork.cli.failures import WrongCallError
from kvfork.cli.field_columns import DOCUMENT, WARNINGS, FieldColumns
from kvfork.cli.file_roles import FileCommand, InputPath
from kvfork.cli.options.batch import batch_size_option, output_options
from kvfork.cli.options.bundle import count_option
from kvfork.cli.options.encoding import encoding_option
from kvfork.cli.options.generation import (
    MAX_NEW_TOKENS,
    check_template,
    instructions_option,
    read_schema,
    template_options,
)
from kvfork.cli.options.model import ModelOptions, model_options
from kvfork.cli.options.store import StoreOptions, store_options
from kvfork.cli.tables import resume, resume_by_name
from kvfork.cli.tables.formats import ERROR
from kvfork.cli.tables.rows import Row, Table
from kvfork.cli.tables.writer import PARQUET, Destination, open_writer, output_columns
from kvfork.cli.tally import Tally

# The first line of a table that this command wrote: a header, a record, or one that was cut short.
_OWN_TABLE = re.compile(
    rb'(\xef\xbb\xbf)?document[,\t].*[,\t]resume_key|\{"document":.*("resume_key"|\Z)'
)
_LINE_BYTES = 1_000_000


@click.command(cls=FileCommand)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=InputPath(exists=True))
@click.option(
    "--schema",
    "schema_file",
    required=True,
    type=InputPath(exists=True, dir_okay=False),
    help="A JSON schema of an object. Each property's description is a question.",
)
@output_options
@count_option(
    "--max-new-tokens", help=f"The most tokens in one value.  [default: {MAX_NEW_TOKENS}]"
)
@instructions_option
@template_options
@store_options(by_default=False)
@encoding_option
# A document fills the cache with up to a whole context, and its fields already run together.
@batch_size_option("documents", 1)
@model_options()
def extract(
    *,
    paths: tuple[str, ...],
    schema_file: str,
    destination: Destination,
    max_new_tokens: int | None,
    instructions: str | None,
    template: dict[str, Any],
    kept: StoreOptions,
    encoding: str | None,
    batch_size: int,
    loader: ModelOptions,
) -> None:
    """Fill in a schema for each document, and write a table.

    A PATH is a PDF, .docx, HTML, .eml, Markdown or text file, or a folder of them. Each document
    gets a row, with each field's value and the text and page that it came from.
    """
    files = find_documents(paths, _is_own_table)  # First, lest --overwrite be advised for one.
    destination.check()
    schema = read_schema("--schema", schema_file)
    fields = FieldColumns(_fields_of(schema, schema_file))
    rows = (_row(name, path, encoding) for name, path in files.items())
    table = Table(paths[0] if len(paths) == 1 else "the input", "files", (DOCUMENT,), rows)
    columns = output_columns(table, {**fields.kinds, WARNINGS: str})
    layout = given(instructions=instructions) | template

    with loader.load(store=kept.store, store_limit=kept.limit) as model:
        check_template(model, loader.model, template)
        _check_schema(model.library(**layout), schema, schema_file)

        doubts: dict[str, list[str]] = {}  # Of the documents that are running.

        def work(row: Row) -> kvfork.Extraction:
            name = row.kept[DOCUMENT]
            text, doubts[name] = read_with_doubts(files[name], name=name, encoding=encoding)
            library = model.library(**layout)  # One for each file, so no text outlives its row.
            library.put(text, name=name)
            return library[name].extract(
                schema, max_new_tokens=max_new_tokens, errors="return", progress=False
            )

        # Without --max-new-tokens, which may be raised for the rows that it made fail.
        keys = resume_by_name.NamedKeys([model.info().fingerprint, schema, layout])
        with open_writer(destination, table, columns, keys, resume_by_name.find_done) as writer:
            tally = Tally(writer, "document", "failed or changed")
            finished = runner.run(work, writer.rows, batch_size)
            with closing(finished), tally.progress_bar(len(files) + writer.spare_rows) as bar:
                for row, result in finished:
                    name = row.kept[DOCUMENT]
                    warnings = [failures.in_flags(doubt) for doubt in doubts.pop(name, ())]
                    for warning in warnings:
                        terminal.warn(warning)
                    record = _record(fields, name, result, warnings)
                    writer.write(row, [record])
                    bar.update()
                    tally.count(record[ERROR])
    tally.conclude(table, destination)


def _is_own_table(path: Path) -> bool:
    if path.suffix.lower() == PARQUET:
        from kvfork.cli.tables.parquet.results import column_names

        names = column_names(path)
        return names[:1] + names[-1:] == [DOCUMENT, resume.KEY]
    with path.open("rb") as file:
        return bool(_OWN_TABLE.match(file.readline(_LINE_BYTES)))


def _fields_of(schema: Mapping[str, Any], path: str) -> list[str]:
    if not (isinstance(properties := schema.get("properties"), dict) and properties):
        raise WrongCallError(
            f"--schema {path} has no properties: give one for each column, as in "
            '{"properties": {"fee": {"type": "number", "description": "What is the fee?"}}}'
        )
    return list(properties)


def _check_schema(empty: kvfork.Library, schema: dict[str, Any], path: str) -> None:
    """Refuses it once, where it would otherwise fail every row."""
    try:
        empty.extract(schema, progress=False)
    except kvfork.InputError as error:
        raise WrongCallError(f"--schema {path}: {error}") from None


def _row(name: str, path: Path, encoding: str | None) -> Row:
    """Its fields are what --resume compares: the bytes, as a copy of a folder has other dates."""
    try:
        digest = hashlib.sha256(file_bytes(path)).hexdigest()
    except kvfork.InputError:
        digest = None  # Reading it will say why.
    read_as = encoding if is_plain_text(path) else None
    return Row(0, {"bytes": digest, "encoding": read_as}, {DOCUMENT: name})


def _record(
    fields: FieldColumns, name: str, result: kvfork.Extraction | kvfork.Error, warnings: list[str]
) -> Record:
    """Where one field has failed, the others keep their values."""
    if isinstance(result, kvfork.Error):
        result = kvfork.Extraction(name, {}, {}, error=result)
    error = result.error and failures.in_flags(str(result.error), ["max_new_tokens"])
    if error and name not in error:
        error = f"{name}: {error}"
    return {**fields.record(result), WARNINGS: "; ".join(warnings) or None, ERROR: error}
