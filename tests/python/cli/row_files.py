import csv
import json
from pathlib import Path

# What readers of tables take for something other than text.
AWKWARD_WORDS = ["01", "NA", "null", "1e3", "=1+1", '"Yes,"', "'tis", "TRUE", "nan", "née"]


def write_rows(*rows, name="rows.jsonl"):
    lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def write_table(rows, name="rows.csv"):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return name


def read_csv(name, separator=","):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=separator))
