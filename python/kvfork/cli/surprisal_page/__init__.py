"""Writes the page that shades each word by its surprisal, a row at a time.

The scale is fixed, so that pages can be compared and no row waits for a later one.
"""

import base64
import hashlib
import html
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from string import Template

import kvfork
from kvfork._batch.fields import SEPARATOR
from kvfork._batch.jobs import Record, Records
from kvfork._batch.strict_json import to_json
from kvfork.cli import terminal
from kvfork.cli.batch import Show
from kvfork.cli.failures import WrongCallError
from kvfork.cli.options.batch import BatchOptions
from kvfork.cli.output_files import OutputFile, check_output
from kvfork.cli.tables.formats import ERROR
from kvfork.cli.tables.rows import Row

_MEASURES = ("surprisal", "corrected", "entropy")
_STOPPED = '<p class="error">The run stopped here, before the end of the file.</p>\n'


def check_page(path: Path, rows: BatchOptions) -> None:
    if rows.destination.resume:
        raise WrongCallError("a page needs every row, so --html cannot go with --resume")
    if check_output("--html", path, (".html", ".htm")) and not rows.destination.overwrite:
        raise WrongCallError(f"{path} exists: --overwrite replaces it")


@contextmanager
def open_page(path: Path, source: str, model: kvfork.ModelInfo) -> Iterator[Show]:
    script = _asset("page.js")
    head, foot = _asset("page.html").split("$rows")
    output = io.BufferedWriter(OutputFile(path, "w", "make room, and run again with --overwrite"))
    with io.TextIOWrapper(output, "utf-8", errors="replace", newline="") as file:
        file.write(
            Template(head).substitute(
                source=_escaped(Path(source).name),
                model=_escaped(f"{model.name}, in {model.dtype}"),
                style=_asset("page.css"),
                script=script,
                script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            )
        )
        try:
            yield lambda row, records: file.writelines(_section(row, records))
        except BaseException:
            file.write(_STOPPED)
            raise
        finally:
            file.write(foot)
    terminal.note(f"{path} has the page")


def _section(row: Row, records: Records) -> Iterator[str]:
    name = row.kept.get("id")
    label = f"line {row.line}" if name in (None, "") else name
    labels = [label if isinstance(label, str) else to_json(label), row.kept.get("column")]
    yield f"<section><h2>{_escaped(', '.join(str(each) for each in labels if each))}</h2>"
    if error := records[0][ERROR]:
        yield f'<p class="error">{_escaped(error)}</p></section>\n'
        return

    text, context, end = row.fields.get("text") or _joined(records), row.fields.get("context"), 0
    yield '<p class="passage" dir="auto">'
    if isinstance(context, str):
        yield f'<span class="context">{_escaped(context)}</span>'
        yield _escaped(row.fields.get(SEPARATOR, " " if row.members else ""))
    for word in records:
        yield _escaped(text[end : word["start"]]) + _word(word)
        end = word["end"]
    yield f"{_escaped(text[end:])}</p>"
    if known := [word["surprisal"] for word in records if math.isfinite(word["surprisal"])]:
        mean = f"{math.fsum(known) / len(known):.1f} bits a word"
        yield f'<p class="summary">{terminal.counted(len(records), "word")}<br>{mean}</p>'
    yield "</section>\n"


def _joined(words: Records) -> str:
    """A group's text, which has nothing but spaces between its words."""
    ends = [0, *(word["end"] for word in words)]
    return "".join(
        " " * (word["start"] - end) + word["word"] for word, end in zip(words, ends, strict=False)
    )


def _word(word: Record) -> str:
    """Tab stops at the first word of each text; the script moves on from there by arrow keys."""
    known = ";".join(
        f"--{name}:{word[name]:.2f}" for name in _MEASURES if math.isfinite(word[name])
    )
    kind, stop = "word" if known else "word unknown", -1 if word["word_index"] else 0
    return f'<span class="{kind}" tabindex="{stop}" style="{known}">{_escaped(word["word"])}</span>'


def _escaped(text: str) -> str:
    """A parser would turn a bare carriage return into a line feed, and drop a NUL."""
    return html.escape(text).replace("\r", "&#13;").replace("\0", "␀")


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
