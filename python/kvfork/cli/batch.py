"""The frame of every command that works through a file: read, run, write, report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import kvfork
from kvfork._batch import runner
from kvfork._batch.fields import Fields
from kvfork._batch.jobs import Job, Record, Records
from kvfork.cli import failures, terminal
from kvfork.cli.options.batch import BatchOptions
from kvfork.cli.options.model import ModelOptions
from kvfork.cli.tables.formats import ERROR
from kvfork.cli.tables.reader import count_rows
from kvfork.cli.tables.resume import Keys
from kvfork.cli.tables.rows import Kind, Row, Table
from kvfork.cli.tables.word_groups import WORDS
from kvfork.cli.tables.writer import open_writer, output_columns
from kvfork.cli.tally import Tally

Show: TypeAlias = Callable[[Row, Records], None]


class Prepared(NamedTuple):
    job: Job
    # All but the model and the row that decides a result, which --resume compares. Any after the
    # first are other spellings of it.
    identities: Sequence[Any]
    keyed: Callable[[Fields], Fields]  # A row's fields, as --resume compares them.
    more_results: Mapping[str, Kind] = {}  # Fields that only some models' records have.


def run_table(
    table: Table,
    options: BatchOptions,
    loader: ModelOptions,
    prepare: Callable[[kvfork.Model], Prepared],
    results: Mapping[str, Kind],
    *,
    failure: Record | None = None,
    view: Callable[[kvfork.ModelInfo], AbstractContextManager[Show]] | None = None,
) -> None:
    """`prepare` checks the flags and computes any prefix. Under --ray, each worker calls it too.

    `results` are the fields of a record. That of a row that fails is `failure`, or else all null.
    `view` opens a second output, which is shown each row's records with all that they have.
    """
    # A wrong call or a missing extra is refused before the wait for the model.
    output_columns(table, results)
    if options.ray:
        from kvfork.cli.cluster import open_pool
    with ExitStack() as stack:
        model = stack.enter_context(loader.load())
        (job, identities, keyed, more_results), info = prepare(model), model.info()
        results = {**more_results, **results}
        columns, written = output_columns(table, results), {*results, ERROR}
        failure = failure or dict.fromkeys(results)
        keys = Keys(*([info.fingerprint, each] for each in identities), keyed=keyed)
        writer = stack.enter_context(open_writer(options.destination, table, columns, keys))
        if options.ray:
            model.close()  # It has checked the flags, and says what the workers must load.
            pool = open_pool(options.ray, loader, lambda m: partial(_run, prepare(m).job), info)
            finished = stack.enter_context(pool).run(writer.rows, options.batch_size, key=_start)
        else:
            finished = runner.run(partial(_run, job), writer.rows, options.batch_size)
        # Opened at the first result, so that a run that cannot start replaces nothing.
        views = cache(lambda: [stack.enter_context(view(info))] if view else [])
        tally = Tally(writer, table.noun, "failed")
        total = None
        if terminal.is_watched():
            total = count_rows(options.file, options.schema, options.reading)
        with closing(finished), tally.progress_bar(total) as bar:
            for (row, result), number in zip(finished, writer.numbers, strict=False):
                records = _records(row, number // table.texts_in_row, result, failure)
                for show in views():
                    show(row, records)
                writer.write(row, [_only(written, record) for record in records])
                bar.update()
                tally.count(records[0][ERROR] and f"{table.name}, {records[0][ERROR]}")
        views()
    tally.conclude(table, options.destination)


def _run(job: Job, row: Row) -> Records | str:
    return row.problem or job(**row.fields)


def _only(names: set[str], record: Record) -> Record:
    return {name: value for name, value in record.items() if name in names}


def _start(row: Row) -> list[str]:
    return [str(row.fields.get(name)) for name in ("messages", "context", "prompt", "text", WORDS)]


def _records(
    row: Row, number: int, result: Records | str | kvfork.Error, failure: Record
) -> Records:
    place = {"row": number} if "row" in failure else {}  # A job sees each row as its first.
    if isinstance(result, kvfork.Error):
        result = failures.in_flags(str(result))
    if isinstance(result, str):
        return [{**failure, **place, ERROR: f"line {row.line}: {result}"}] * (len(row.members) or 1)
    return [{**record, **place, ERROR: None} for record in result]
