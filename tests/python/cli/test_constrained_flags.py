import json
from pathlib import Path

import pytest
from row_files import write_rows


def test_a_schema_comes_from_a_file_or_a_row(generate):
    Path("schema.json").write_text(json.dumps({"const": "é"}), encoding="utf-16")
    rows = write_rows({"prompt": "a"}, {"prompt": "b", "json_schema": {"const": 7}})
    outcome = generate(rows, "--json-schema", "schema.json", "--max-new-tokens", 9)
    assert list(map(json.loads, outcome.column("text"))) == ["é", 7]


def test_ask_takes_a_regex(ask):
    Path("doc.txt").write_text("The mill is old.")
    outcome = ask("doc.txt", "Is it old?", "--regex", "yes|no", "--json", "--no-store")
    assert outcome.column("text") in (["yes"], ["no"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "is not valid JSON"),
        ('{"const": 1, "const": 2}', "given twice"),
        ("[]", "JSON object"),
        ('{"type": "x"}', "--json-schema is unusable"),
    ],
)
def test_a_bad_schema_is_a_wrong_call(generate, content, words):
    Path("schema.json").write_text(content)
    outcome = generate(write_rows({"prompt": "a"}), "--json-schema", "schema.json", status=2)
    assert words in outcome.err
    assert outcome.out == ""
