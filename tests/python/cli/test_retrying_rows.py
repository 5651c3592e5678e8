"""--resume runs the failed rows again, and leaves the file that one good run would have."""

import json
import random
import stat
from contextlib import suppress
from pathlib import Path

import pytest
import tiny_models
from row_files import read_csv

from kvfork.cli.tables.reader import open_table
from kvfork.cli.tables.resume import Keys
from kvfork.cli.tables.rows import ReadOptions, Schema
from kvfork.cli.tables.writer import Destination, open_writer, output_columns


def records(name):
    if name.endswith(".csv"):
        return [record | {"cached_tokens": 0} for record in read_csv(name)]
    return [
        json.loads(line) | {"cached_tokens": 0} for line in Path(name).read_bytes().splitlines()
    ]


@pytest.mark.parametrize(("command", "output"), [("score", "m.jsonl"), ("surprisal", "m.csv")])
def test_rows_that_lacked_memory_run_again_in_their_place(on_gpt2, command, output):
    long = [tiny_models.prose(300, seed).replace("\n", " ") for seed in (1, 2)]
    Path("m.txt").write_text("\n".join(["Owls hunt", long[0], "Snow fell", long[1], "Tea"]))
    outcome = on_gpt2(command, "m.txt", "--memory", "200kB", "-o", output, status=1)
    assert "2 of 5 rows failed" in outcome.err
    assert "--memory" in outcome.err

    Path(output).chmod(0o640)
    Path(f"link-{output}").symlink_to(output)
    outcome = on_gpt2(command, "m.txt", "--memory", "100MB", "-o", f"link-{output}", "--resume")
    assert "trying again the 2 that failed" in outcome.err
    on_gpt2(command, "m.txt", "-o", f"whole-{output}")
    assert records(output) == records(f"whole-{output}")
    assert stat.S_IMODE(Path(output).stat().st_mode) == 0o640
    assert len(list(Path().iterdir())) == 4


def write_results(output, fails, stop_after=None):
    """With no model. Returns the lines that ran."""
    destination, ran = Destination(Path(output), resume=True), []
    with open_table("rows.txt", Schema(("text",)), ReadOptions()) as table:
        columns = output_columns(table, {"word": str})
        with open_writer(destination, table, columns, Keys("a job")) as writer:
            for row in writer.rows:
                if len(ran) == stop_after:
                    raise KeyboardInterrupt
                ran.append(row.line)
                good = [{"word": word, "error": None} for word in row.fields["text"].split()]
                writer.write(row, [{"word": None, "error": "no room"}] if fails(row) else good)
    return ran


@pytest.mark.parametrize("seconds", [-1, 60])
@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_any_course_of_failures_stops_and_cuts_ends_in_the_same_bytes(suffix, seconds, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr("kvfork.cli.tables.result_file._GATHER_SECONDS", seconds)
    Path("rows.txt").write_text("".join(f"{'é ' * (row % 3)}{row}\n" for row in range(8)))
    write_results("whole" + suffix, lambda _: False)
    chance = random.Random(1)
    for trial in range(40):
        output = Path(f"{trial}{suffix}")
        for _ in range(4):
            with suppress(KeyboardInterrupt):
                write_results(output, lambda _: chance.random() < 0.6, chance.randrange(12))
            output.write_bytes(output.read_bytes()[: chance.choice([None, -1, -20])])
        write_results(output, lambda _: False)
        assert output.read_bytes() == Path("whole" + suffix).read_bytes(), trial


def test_only_failed_rows_run_again_and_an_interrupt_keeps_those_that_did():
    Path("rows.txt").write_text("a\nb\nc\nd\ne\n")
    write_results("out.jsonl", lambda row: row.line in (1, 3, 4))
    with pytest.raises(KeyboardInterrupt):
        write_results("out.jsonl", lambda _: False, stop_after=2)
    assert write_results("out.jsonl", lambda _: False) == [4]
