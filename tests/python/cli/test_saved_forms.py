"""Each file that a command reads gives the clean file's result, however it was saved."""

import json
from pathlib import Path

import pytest

from kvfork.cli.tables.lists import read_list

TEXTS = ["Who pays?", 'Why, and when, said "Zoë"; how?', "Is it €4?"]
WORDS = ["river", "ferry", "mill"]


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


def saved_forms(column, texts):
    """The same list under each file name, as its text and its encoding."""
    lines, cells = "\n".join(texts), list(map(quoted, texts))
    objects = [{column.title(): text} for text in texts]

    def table(separator, above="", between="\n"):
        rows = [f"{number}{separator}{cell}" for number, cell in enumerate(cells)]
        return above + between.join([f"No{separator}{column.upper()} ", *rows])

    return {
        "notepad.txt": (lines.replace("\n", " \r\n\r\n"), "utf-16"),
        "windows.TXT": (lines.replace("\n", "\r\n"), "cp1252"),
        "excel.csv": (table(";", between="\r\n;\r\n"), "utf-8-sig"),
        "excel-unicode.txt": (table("\t", between="\r\n"), "utf-16"),
        "titled.csv": (table(",", above="Spring survey,\n,\n"), "utf-8"),
        "commented.tsv": (table("\t", above="# Exported today\r", between="\r"), "utf-8"),
        "one-column.CSV": ("\n".join([column, *cells]), "cp1252"),
        "hinted.csv": ("\n".join(["sep=;", column, *cells]), "utf-8"),
        "no-header.csv": ("\n".join(cells), "utf-8"),
        "lines.jsonl": ("\r\n".join(map(json.dumps, objects)), "utf-16"),
        "objects.json": (json.dumps(objects, indent=2, ensure_ascii=False), "utf-8-sig"),
        "strings.json": (json.dumps(texts), "utf-8"),
    }


def write(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def results(outcome):
    """What depends on neither the cache nor the columns that pass through."""
    others = {"cached_tokens", "resume_key", "No"}
    assert outcome.records
    return [{name: record[name] for name in record.keys() - others} for record in outcome.records]


@pytest.mark.parametrize(
    "command",
    [
        ("generate", "--max-new-tokens", 2),
        ("score",),
        ("branch", "--candidates", 2),
        ("surprisal",),
    ],
    ids=lambda command: command[0],
)
def test_rows(on_gpt2, command):
    expected = results(on_gpt2(*command, write("clean.txt", "\n".join(TEXTS))))
    for name, form in saved_forms("text", TEXTS).items():
        assert results(on_gpt2(*command, write(name, *form))) == expected, name


def test_questions(ask):
    common = (write("lease.txt", "The tenant pays."), "--json", "--no-store")
    expected = results(ask(*common, *TEXTS))
    forms = saved_forms("question", TEXTS)
    forms["wrapped.json"] = (json.dumps({"questions": TEXTS}), "utf-8")
    for name, form in forms.items():
        assert results(ask(*common, "--questions", write(name, *form))) == expected, name


def test_allowed_words(on_gpt2):
    common = ("branch", write("text.txt", "The old"), "--candidates", 9, "--allow-words")
    for name, form in saved_forms("word", WORDS).items():
        outcome = on_gpt2(*common, write(name, *form))
        assert set(outcome.records[0]["texts"]) == {f" {word}" for word in WORDS}, name
        assert "warning" not in outcome.err, name
    assert "several words, as 'Old words'" in on_gpt2(*common, write("a", "Old words\nmill")).err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "No,question\n1,Why?\n2,,How?\n", "line 3: the row has 3 cells"),
        ("a.csv", "No,question\n", "has no questions"),
        ("a.jsonl", '{"question": "Why?"}\n{"query": "How?"}', "line 2: give a question"),
    ],
)
def test_a_list_that_is_unclear_is_refused(ask, name, text, message):
    document = write("lease.txt", "The tenant pays.")
    assert message in ask(document, "--questions", write(name, text), status=1).err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "No,question\n1,Why?\n2,\n3, \n4\n5,How?"),
        ("a.tsv", "question\tNo\nWhy?\t1\n\t2\nHow?\t3"),
        ("a.csv", 'Why?\n""\nHow?'),
        ("a.json", '[{"question": "Why?"}, {"question": null}, {"question": ""}, "How?"]'),
    ],
)
def test_an_empty_entry_of_a_list_is_skipped(name, text):
    assert read_list(write(name, text), "question", 9, None) == ["Why?", "How?"]


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_documents_prefixes_and_schemas(ask, generate, encoding, line_end):
    def run_all(encoding, line_end):
        text = write("text", line_end.join([*TEXTS, ""]), encoding)
        schema = write("schema", f'{{{line_end}"const": "Zoë"}}', encoding)
        flags = ("--prefix-file", text, "--json-schema", schema)
        return [
            results(ask(text, "Why?", "--json", "--no-store")),
            results(generate("-", *flags, stdin="Owls")),
        ]

    assert run_all(encoding, line_end) == run_all("utf-8", "\n")


def test_one_encoding_flag_serves_every_file_that_has_no_mark(generate):
    def run(encodings, *flags):
        texts = {"rows": "Привет", "prefix": "Мир\n", "schema": '{"const": "Да"}'}
        rows, prefix, schema = map(write, texts, texts.values(), encodings)
        return generate(rows, "--prefix-file", prefix, "--json-schema", schema, *flags)

    expected = results(run(["utf-8"] * 3))
    assert results(run(["cp1251", "utf-16", "cp1251"], "--encoding", "cp1251")) == expected
    assert "prefix looks like UTF-8" in run(["cp1251", "utf-8", "cp1251"], "--encoding=cp1251").err


@pytest.mark.parametrize("encoding", ["utf-16", "cp1251"])
def test_a_schema_in_utf8_stays_so_whatever_the_encoding_flag(generate, encoding):
    call = (write("rows", "Да", "utf-16"), "--json-schema", write("schema", '{"const": "Да"}'))
    assert results(generate(*call, "--encoding", encoding)) == results(generate(*call))


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("q.csv", ["Who won, and why?", "When, and where?", "How?"]),
        ("q.csv", ["Why?", '"Hamlet" is by whom?']),
        ("w.tsv", ["cat\tdog", "owl\thare"]),
    ],
)
def test_a_list_with_no_header_is_read_as_lines(name, lines, capsys):
    assert read_list(write(name, "\n".join(lines)), "question", 9, None) == lines
    assert "its lines are read whole" in capsys.readouterr().err


def test_a_question_that_mentions_a_columns_name_is_no_header():
    lines = ["Give its title, text, and date", "When, and why?"] + ["Who?"] * 3
    assert read_list(write("q.csv", "\n".join(lines)), "question", 9, None) == lines
