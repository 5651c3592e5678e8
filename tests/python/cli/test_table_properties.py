"""The table reader on random files. A failure names its seed, which makes the same file again."""

import json
import re
from pathlib import Path
from random import Random

import pytest
from random_tables import random_json, random_table

from kvfork.cli.failures import CommandError
from kvfork.cli.tables.reader import open_table
from kvfork.cli.tables.rows import ReadOptions, Schema

SEEDS = range(400)
JUNK = [bytes([byte]) for byte in b'"\\,;\t|[]{}: \n\r\0\x1a\x80\xc3\xe2\xff'] + [b"\xef\xbb\xbf"]


def read(name, data):
    Path(name).write_bytes(data)
    with open_table(name, Schema(("prompt", "text")), ReadOptions()) as table:
        return list(table.rows)


def damaged(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        place = random.randrange(len(data) + 1)
        junk = random.choice([b"", random.choice(JUNK), random.randbytes(3)])
        data[place : place + random.choice([0, 1, 1, 2])] = junk
    return bytes(data)


@pytest.mark.parametrize("draw", [random_table, random_json])
def test_what_is_written_in_any_dialect_is_read_back(draw):
    for seed in SEEDS:
        saved = draw(Random(seed))
        rows = read(saved.name, saved.data)
        assert [row.problem for row in rows if row.problem] == [], seed
        assert [{**row.fields, **row.kept} for row in rows] == saved.rows, seed


@pytest.mark.parametrize("draw", [random_table, random_json])
def test_damaged_bytes_give_rows_in_order_or_a_refusal(draw):
    refused = 0
    for seed in SEEDS:
        random = Random(seed)
        saved = draw(random)
        data = damaged(random, saved.data)[: random.choice([None, random.randrange(200)])]
        try:
            lines = [row.line for row in read(saved.name, data)]
        except CommandError as error:
            assert saved.name in str(error), seed  # noqa: PT017
            refused += 1
        else:
            assert lines == sorted(lines), seed
    assert refused < len(SEEDS) / 2


PLAIN_FORMS = {
    "bare.csv": lambda texts: "id,prompt\n" + "".join(f"7,{text}\n" for text in texts),
    "quoted.csv": lambda texts: "prompt;id\n" + "".join(f'"{text}";"7"\n' for text in texts),
    "one-column.csv": lambda texts: "prompt\n" + "".join(f'"{text}"\n' for text in texts),
    "lines.jsonl": lambda texts: "".join(json.dumps({"prompt": text}) + "\n" for text in texts),
    "array.json": lambda texts: json.dumps([{"prompt": text} for text in texts], indent=1),
    "lines.txt": "\n".join,
}


@pytest.mark.parametrize("name", PLAIN_FORMS)
def test_damage_never_loses_a_row_in_silence(name, capsys):
    """Each text that the damage spared is in some row, or on a line that a message accounts for."""
    texts = [f"row{number:02}x" for number in range(8)]
    for seed in SEEDS:
        data = damaged(Random(seed), PLAIN_FORMS[name](texts).encode())
        try:
            rows = read(name, data)
        except CommandError:
            continue
        notes = capsys.readouterr().err
        for number, line in enumerate(data.splitlines(), start=1):
            for text in (text for text in texts if text.encode() in line):
                found = any(text in str((row.fields, row.kept)) for row in rows)
                named = any(row.problem and number in lines_named(row) for row in rows)
                assert found or named or re.search("header|is ignored", notes), (seed, text)


def lines_named(row):
    if "nothing after it" in row.problem:
        return range(row.line, 1000)
    last = re.search(r"runs to line (\d+)", row.problem)
    return range(row.line, int(last[1] if last else row.line) + 1)
