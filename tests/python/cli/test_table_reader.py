import json
from pathlib import Path

import pytest

from kvfork.cli.failures import CommandError, WrongCallError
from kvfork.cli.tables.reader import count_rows, open_table
from kvfork.cli.tables.rows import ReadOptions, Schema

SCHEMA = Schema(("prompt", "text"), frozenset({"seed", "context"}))
PROMPTS = ["Owls hunt", 'Zoë said "1,5 kg"; no more']
OBJECTS = [{"id": "007", "prompt": PROMPTS[0]}, {"id": "008", "prompt": PROMPTS[1]}]
QUOTED = '"Zoë said ""1,5 kg""; no more"'
BODY = f"007,Owls hunt\n008,{QUOTED}\n"

SAVED_FORMS = {
    "plain.csv": f"id,prompt\n{BODY}",
    "text-column.csv": f"id,text\n{BODY}",
    "excel.csv": f"\ufeffID;Prompt \r\n007;Owls hunt\r\n;\r\n008;{QUOTED}\r\n;\r\n",
    "hint.csv": f"sep=|\nid|prompt\n007|Owls hunt\n008|{QUOTED}",
    "tabs.tsv": f"id\tprompt\n007\tOwls hunt\n008\t{PROMPTS[1]}\n",
    "padded.csv": f"id, prompt\n007, Owls hunt\n008, {QUOTED}\n",
    "spare-columns.csv": f"id,prompt,,\n007,Owls hunt,,\n008,{QUOTED},,\n",
    "title.csv": f'"Survey, spring",\n,\nid,prompt\n{BODY}',
    "comment.csv": f"# exported, today\nid,prompt\n{BODY}",
    "aligned.csv": f"id  | prompt    \n----+----------\n007 | Owls hunt \n008 | {PROMPTS[1]}\n",
    "joined.csv": f"id,prompt\n007,Owls hunt\n\ufeffid,prompt\n008,{QUOTED}\n",
    "hard-space.csv": f"ID,prompt\xa0\n{BODY}",
    "table.txt": f"id,prompt\n{BODY}",
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "no-suffix": "\n".join(map(json.dumps, OBJECTS)),
    "one-line.json": json.dumps(OBJECTS),
    "indented.json": json.dumps(OBJECTS, indent=2),
    "wrapped.jsonl": "\n".join(json.dumps(each, separators=(",\n ", ": ")) for each in OBJECTS),
    "indented.jsonl": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
}


def read(name, text, **options):
    Path(name).write_bytes(text.encode())
    with open_table(name, SCHEMA, ReadOptions(**options)) as table:
        return list(table.rows)


def prompts(rows):
    return [row.fields["prompt"] for row in rows if not row.problem]


def bad_lines(rows):
    return [row.line for row in rows if row.problem]


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_the_same_rows_come_from_every_saved_form(name):
    rows = read(name, SAVED_FORMS[name])
    assert [row.fields for row in rows] == [{"prompt": prompt} for prompt in PROMPTS]
    assert [row.kept for row in rows] == [{"id": "007"}, {"id": "008"}]
    assert count_rows(name, SCHEMA, ReadOptions()) == 2


def test_lines_of_prose_are_never_split_into_columns():
    rows = read("a.txt", "One, two, three \n\n  Four; five\n")
    assert [(row.line, row.fields["prompt"]) for row in rows] == [
        (1, "One, two, three"),
        (3, "  Four; five"),
    ]


def test_a_table_of_one_column_needs_no_name_for_it_and_no_quotes():
    assert prompts(read("a.csv", "Sentence\nYes, please\nNo\n")) == ["Yes, please", "No"]
    assert prompts(read("a.csv", "Owls hunt\nSnow falls\n")) == ["Owls hunt", "Snow falls"]


def test_a_cell_may_span_lines_and_later_rows_keep_their_line_numbers():
    rows = read("a.csv", 'id,prompt\n1,"a\nb"\n2,c\n')
    assert [(row.line, row.fields["prompt"]) for row in rows] == [(2, "a\nb"), (4, "c")]


@pytest.mark.parametrize("header", ["first,second", "prompt,text"])
def test_an_ambiguous_table_names_the_flag_that_settles_it(header):
    text = f"{header}\nleft,right\n"
    with pytest.raises(WrongCallError, match="--text-column"):
        read("a.csv", text)
    other, chosen = header.split(",")
    (row,) = read("a.csv", text, columns={"prompt": chosen.upper()})
    assert (row.fields, row.kept) == ({"prompt": "right"}, {other: "left"})


def test_flags_override_what_is_guessed():
    text = "notes\nmore notes\nx:y:z\n1:2:3\n"
    columns = {"prompt": "z", "context": "y"}
    (row,) = read("a.txt", text, separator=":", header_line=3, columns=columns, drop=("x",))
    assert (row.fields, row.kept) == ({"prompt": "3", "context": "2"}, {})
    assert prompts(read("a.csv", "a,b\nc,d\n", header_line=0, columns={"prompt": "2"})) == [
        "b",
        "d",
    ]
    assert prompts(read("a.csv", "id,prompt\n", format="lines")) == ["id,prompt"]


def test_a_separator_in_a_quoted_name_is_no_padding():
    assert prompts(read("a.csv", '"Note, long",prompt\nx, tea\n')) == [" tea"]


def test_a_row_that_mentions_the_columns_name_is_not_the_header():
    rows = ["Owls hunt", "Give a title, text, and summary", "Snow falls"]
    assert prompts(read("a.csv", "\n".join(["prompt", *rows]))) == rows
    assert prompts(read("a.csv", "Text\n\nid,prompt\n1,a\n")) == ["a"]


@pytest.mark.parametrize("title", ["Text", "Text,,", "Text,draft"])
@pytest.mark.parametrize("separator", [",", ", ", "\t"])
def test_a_short_row_does_not_make_a_title_the_header(title, separator):
    table = "id,text,label\n1,a b,x\n2,c d".replace(",", separator)
    assert prompts(read("a.csv", f"{title}\n{table}")) == ["a b", "c d"]


def test_names_that_only_look_alike_are_different_columns():
    (row,) = read("a.csv", "text,No,№,R2,R²\na,1,2,3,4")
    assert list(row.kept) == ["No", "№", "R2", "R²"]


def test_a_column_is_found_however_its_accents_are_composed():
    assert prompts(read("a.csv", "id,Anne\u0301e\n1,a\n", columns={"prompt": "année"})) == ["a"]


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("a.csv", 'id,prompt\n1,"Come\n2,here"\n', "line 2: a quoted cell runs over"),
        ("a.csv", "prompt,id\na,1\nExported today\nby hand\n", "line 3: the row has fewer cells"),
        ("a.csv", "prompt,id\na,1\nprompt,id\n", "line 3: the header comes again"),
        ("a.txt", "Item\tSentence\n1\tOwls\n", "line 1: this looks like a table"),
        ("a.txt", "My list\n\nPrompt\nOwls\n", "line 3: this looks like a table"),
        ("a.txt", "id, prompt\n1, Owls\n", "line 1: this looks like a table"),
        ("a.txt", 'My list\n{"prompt": "Owls"}\n', "line 2: this looks like a table or JSON"),
        ("a.csv", 'id,prompt\n1,"Dear Ann,\nWell, yes"\n2,"Hi\nWell, no"\n', None),
    ],
)
def test_a_reading_that_is_in_doubt_gets_one_warning(name, text, warning, capsys):
    assert not bad_lines(read(name, text))
    assert [warning in line for line in capsys.readouterr().err.splitlines()] == [True] * bool(
        warning
    )


def test_a_first_line_that_is_badly_quoted_is_not_passed_over():
    rows = read("a.csv", '"Owls" hunt\nSnow\nRain\n')
    assert (prompts(rows), bad_lines(rows)) == (["Snow", "Rain"], [1])


def tabbed(*cells, header="id\tprompt"):
    return "\n".join([header, *(f"{number}\t{cell}" for number, cell in enumerate(cells))])


@pytest.mark.parametrize("plain_rows", [0, 500])
@pytest.mark.parametrize("name", ["a.tsv", "a.txt"])
@pytest.mark.parametrize(
    "texts",
    [
        ['"Yes"', '"Stop," she said.'],
        ['"Yes"', "No"],
        ['"Well, yes"', "Owls", 'A 5" nail'],
        ['"Left open', "Owls"],
    ],
)
def test_quotes_between_tabs_are_text_if_no_spreadsheet_wrote_them(name, texts, plain_rows, capsys):
    texts = [texts[0], *["Owls"] * plain_rows, *texts[1:]]
    assert prompts(read(name, tabbed(*texts))) == texts
    assert prompts(read("one-column.tsv", "\n".join(["prompt", *texts]))) == texts
    assert capsys.readouterr().err.count("--quotes") == 2


@pytest.mark.parametrize(
    "text",
    [
        tabbed('"""Yes"""', '"Well,\nno"', "Owls"),
        tabbed('"""Yes"""', '"Well,\nno"', '"Owls"'),
        tabbed('"""Yes"""', '"Well,\nno"', '"Owls"', "", header='"id"\t"prompt"'),
    ],
)
def test_quotes_between_tabs_enclose_cells_in_a_file_that_is_quoted_throughout(text):
    assert prompts(read("a.tsv", text)) == ['"Yes"', "Well,\nno", "Owls"]


def test_a_doubled_quote_shows_a_spreadsheet_and_an_empty_cell_shows_nothing():
    assert prompts(read("a.tsv", tabbed('"Once "', '"A 5"" nail"', "No"))) == [
        "Once ",
        'A 5" nail',
        "No",
    ]
    assert prompts(read("a.tsv", tabbed('"Yes"', "", '"No"'))) == ["Yes", "No"]


def test_quotes_that_only_commas_explain_get_a_note(capsys):
    assert prompts(read("a.tsv", tabbed('"Well, no."', "Owls"))) == ["Well, no.", "Owls"]
    assert "--no-quotes" in capsys.readouterr().err
    read("a.tsv", tabbed('"Come', 'here"'))
    assert "line 2: a quoted cell runs over" in capsys.readouterr().err


def test_a_header_may_leave_its_index_column_unnamed():
    rows = read("a.csv", ",prompt,modality\n0,Hi there,text\n1,Owls,text\n")
    assert prompts(rows) == ["Hi there", "Owls"]


@pytest.mark.parametrize(
    "text", ["Study,,\nid,sentence,rt\n1,Owls,3", "Study, May\nid;words\n1;Owls"]
)
def test_a_title_over_unknown_names_asks_for_the_column(text):
    with pytest.raises(WrongCallError, match="--text-column"):
        read("a.csv", text)


def test_a_flag_settles_what_quotes_are(capsys):
    assert prompts(read("a.tsv", tabbed('"Yes"', '"No"'))) == ["Yes", "No"]
    assert "--no-quotes" in capsys.readouterr().err
    assert prompts(read("a.tsv", tabbed('"Yes"', '"No"'), quotes=False)) == ['"Yes"', '"No"']
    assert prompts(read("a.tsv", tabbed('"Yes"', "No"), quotes=True)) == ["Yes", "No"]
    assert prompts(read("a.csv", 'id,prompt\n1,"Stop" now', quotes=False)) == ['"Stop" now']
    assert not capsys.readouterr().err


def test_a_title_above_json_spoils_only_itself():
    rows = read("a.json", f"```json\n{json.dumps(OBJECTS, indent=1)}\n```\n")
    assert (prompts(rows), bad_lines(rows)) == (PROMPTS, [1, 12])


def test_columns_with_one_name_are_refused():
    with pytest.raises(CommandError, match="two columns named"):
        read("a.csv", "prompt,note,Note\na,b,c\n")


def test_a_bad_csv_row_spoils_only_itself():
    rows = read("a.csv", 'id,prompt\n1,a\n2,too,many\n3,\n4,"left open\n5,b\n')
    assert (prompts(rows), bad_lines(rows)) == (["a", "b"], [3, 4, 5])


def test_a_bad_json_row_spoils_only_itself():
    lines = [
        '{"prompt": "a"}',
        '{"prompt": "open',
        "7",
        '{"seed": 1, "seed": 2}',
        "[" * 5000,
        '"b"',
    ]
    rows = read("a.jsonl", "\n".join(lines))
    assert (prompts(rows), bad_lines(rows)) == (["a", "b"], [2, 3, 4, 5])


def test_an_array_that_was_cut_short_ends_in_an_error():
    rows = read("a.json", '[\n{"prompt": "a"},\n')
    assert prompts(rows) == ["a"]
    assert "cut short" in rows[-1].problem


def test_an_unknown_field_gets_one_warning_unless_it_is_kept(capsys):
    text = '{"prompt": "a", "seed": 3, "group": [1], "colour": "red"}\n' * 3
    row = read("a.jsonl", text, keep=("group",))[0]
    assert (row.fields, row.kept) == ({"prompt": "a", "seed": 3}, {"group": [1]})
    (warning,) = capsys.readouterr().err.splitlines()
    assert "'colour' is ignored" in warning


def test_a_pipe_of_tabs_names_the_flag_for_quotes_that_come_late(generate):
    rows = ["id\tprompt", *["1\tOwls"] * 60, '2\t"Yes"']
    call = ("-", "--max-new-tokens", 1, "--keep", "prompt")
    assert "--no-quotes" in generate(*call, stdin="\n".join(rows)).err
    assert generate(*call, "--no-quotes", stdin="\n".join(rows)).column("prompt")[-1] == '"Yes"'
