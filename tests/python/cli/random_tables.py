"""Random tables, and a writer for them that shares no code with the reader, or with `csv`."""

import codecs
import json
from dataclasses import dataclass

WORDS = ["owls", "hunt", "Zoë", "crêpes", "€4", "“tea”", "1,5", "007", "=A1", "it's", "prompt"]
MARKS = [*",;|\t\"'#\\[]{}:", '""', ", ", " ; ", "  ", "\xa0", "sep=;", "\x0c", "\x1b[0m"]
BEYOND_1252 = ["мир", "渡し船", "🦉", "e\u0301", "\u2028", "\x85"]
OTHER_NAMES = ["List", "Note, long", "Rating; 1-5", "a | b", "Année", 'Size (")', "Two\nlines"]
ENCODINGS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (b"", "utf-16-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (b"", "cp1252"),
]


@dataclass
class Saved:
    name: str
    data: bytes
    rows: list[dict[str, str]]  # Each has "prompt", and whatever passes through.


def random_table(random):
    mark, encoding = random.choice(ENCODINGS)
    names = ["prompt", *random.sample(["id", *OTHER_NAMES], random.randint(0, 4))]
    random.shuffle(names)
    rows = _random_rows(random, names, encoding)
    text = _as_csv(random, names, rows)
    return Saved("table.csv", mark + _with_line_ends(random, text).encode(encoding), rows)


def random_json(random):
    mark, encoding = random.choice(ENCODINGS)
    rows = _random_rows(random, ["id", "prompt"], encoding)
    objects = [{_respelled(random, name): cell for name, cell in row.items()} for row in rows]
    style = {"ensure_ascii": random.random() < 0.5, "indent": random.choice([None, 0, 2, "\t"])}
    form = random.choice(["array", "objects", "wrapped"])
    if form == "array":
        text = json.dumps(objects, **style)
    else:
        if form == "wrapped":
            style |= {"indent": None, "separators": (",\n ", ": ")}
        text = random.choice(["\n", "\n\n", "\n \n"]).join(json.dumps(o, **style) for o in objects)
    name = random.choice(["rows.json", "rows.jsonl", "ROWS.JSON", "rows"])
    return Saved(name, mark + _with_line_ends(random, text).encode(encoding), rows)


def _random_rows(random, names, encoding):
    pieces = WORDS + MARKS + ["\n", "\n\n"] + ([] if encoding == "cp1252" else BEYOND_1252)

    def cell(name):
        chosen = random.choices(pieces, k=random.randint(0, 5))
        if name == "prompt":
            chosen.insert(random.randint(0, len(chosen)), "the mill")
        return random.choice(["", " "]).join(chosen)

    return [{name: cell(name) for name in names} for _ in range(random.choice([1, 2, 5, 60]))]


def _as_csv(random, names, rows):
    separator = random.choice(",;\t|")
    gap = separator + random.choice(["", "", " "])
    quotes_all, spare = random.random() < 0.3, random.choice([0, 0, 0, 2])

    def line(cells):
        return gap.join([*map(spelled, cells), *[""] * spare])

    def spelled(cell):
        loses_space = gap != separator and cell.startswith(" ")
        if quotes_all or loses_space or set(cell) & {separator, '"', "\n"}:
            return '"' + cell.replace('"', '""') + '"'
        return cell

    empty_rows = ["", "  ", line([""] * len(names))]
    titles = [
        [],
        [],
        [f"sep={separator}"],
        ["# Exported today, at noon; by hand"],
        [line(["Survey, spring", *[""] * (len(names) - 1)]), random.choice(empty_rows)],
    ]
    header = [_respelled(random, name) if name in ("prompt", "id") else name for name in names]
    lines = [*random.choice(titles), line(header)]
    for row in rows:
        lines += [line(row.values()), *random.choices(empty_rows, k=random.random() < 0.2)]
    return "\n".join(lines)


def _respelled(random, name):
    return random.choice([str.lower, str.upper, str.title])(name)


def _with_line_ends(random, text):
    return (text + random.choice(["", "\n", "\n\n"])).replace(
        "\n", random.choice(["\n", "\r\n", "\r"])
    )
