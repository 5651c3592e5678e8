import csv
import json
from pathlib import Path


def write_rows(*rows, name="rows.jsonl"):
    lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def read_csv(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
