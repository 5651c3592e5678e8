import re
import zipfile
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest
from row_files import AWKWARD_WORDS, write_table

from kvfork.cli.failures import CommandError
from kvfork.cli.tables.lists import read_list

CLEAN = [["id", "text"], ["01", 'Owls "hunt",\nthen sleep'], ["02", "Rain fell"]]
NOTES = [["About this study"], ["It ran in May, in two rooms."]]


def write_book(formats=(), hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for place, number_format in formats:
        sheet[place].number_format = number_format
    book.save("rows.xlsx")
    return "rows.xlsx"


def edit_sheet(pattern, replacement):
    """For what other programs save, and openpyxl does not."""
    with zipfile.ZipFile("rows.xlsx") as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    name = "xl/worksheets/sheet1.xml"
    parts[name], count = re.subn(pattern, replacement, parts[name], count=1)
    assert count
    with zipfile.ZipFile("rows.xlsx", "w") as book:
        for name, part in parts.items():
            book.writestr(name, part)


@pytest.fixture
def words(on_gpt2):
    return lambda *arguments, **options: on_gpt2("surprisal", *arguments, **options)


@pytest.mark.parametrize(
    ("book", "flags", "remark"),
    [
        ({"a": CLEAN, "b": []}, (), ""),
        ({"a": [CLEAN[0], [], CLEAN[1], [None, " "], CLEAN[2], [], [""]]}, (), ""),
        ({"a": [["Stimuli, May"], [], *CLEAN]}, (), "header is on line 3"),
        ({"a": [["Text"], *CLEAN]}, (), "header is on line 2"),
        ({"a": [["text", "by me"], *CLEAN]}, ("--header-line", 2), ""),
        ({"a": [[], *([None, *row] for row in CLEAN)]}, (), ""),
        ({"a": [*CLEAN[:2], [*CLEAN[2], None, "check"]]}, (), "line 3: a cell lies outside"),
        ({"a": [*CLEAN[:2], CLEAN[0], CLEAN[2]]}, (), "header comes again"),
        ({"notes": NOTES, "items": CLEAN}, (), "only the sheet 'items'"),
        ({"new": CLEAN, "old": CLEAN[:2], "hidden": ["old"]}, (), "only the sheet 'new'"),
        ({"one": CLEAN[:2], "List 2": CLEAN}, ("--sheet", "list 2"), ""),
        (
            {
                "a": [CLEAN[0], [1, CLEAN[1][1].replace("\n", "_x000D_\n")], [2, CLEAN[2][1]]],
                "formats": [("A2", "00"), ("A3", "00")],
            },
            (),
            "",
        ),
    ],
)
def test_a_workbook_gives_the_clean_files_records(words, book, flags, remark):
    outcome = words(write_book(**book), *flags)
    assert outcome.records == words(write_table(CLEAN)).records
    assert remark in outcome.err
    assert outcome.err.count("\n") == bool(remark)


def test_rows_beyond_a_sheets_stated_size_are_read(words):
    name = write_book(a=CLEAN)
    edit_sheet(r'<dimension ref="\w+:\w+"', '<dimension ref="A1"')
    assert words(name).records == words(write_table(CLEAN)).records


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ((), "say which sheet has the rows with --sheet. It has 'one', 'two'"),
        (("--sheet", "three"), "'three' is none of its sheets"),
        (("--sheet", "one", "--input-format", "csv"), "--sheet is for an .xlsx workbook"),
        (("--sheet", "one", "--header-line", 9), "has nothing on that line"),
    ],
)
def test_a_doubt_about_the_sheet_is_a_wrong_call(words, flags, complaint):
    assert complaint in words(write_book(one=CLEAN, two=CLEAN), *flags, status=2).err


def test_text_cells_are_as_typed(words):
    typed = [word for word in AWKWARD_WORDS if word[0] != "="]  # openpyxl would save a formula.
    name = write_book(a=[["note", "text"], *([word, f"{word} a"] for word in typed)])
    outcome = words(name)
    assert outcome.column("word")[::2] == outcome.column("note")[::2] == typed
    assert outcome.err == ""


@pytest.mark.parametrize(
    ("value", "number_format", "holds"),
    [
        (True, "General", "a truth value ('TRUE')"),
        (date(2020, 3, 1), "d-mmm", "a date or a time ('2020-03-01')"),
        (0.5, "0%", "a formatted number ('0.5')"),
        ("#NAME?", "General", "an error ('#NAME?')"),
        ("=1+1", "General", "a formula with no saved value ('=1+1')"),
    ],
)
def test_a_text_that_the_spreadsheet_has_changed_fails_its_row(words, value, number_format, holds):
    name = write_book([("A3", number_format)], a=[["text"], ["Owls"], [value], ["Rain"]])
    first, second, third = words(name, status=1).column("error")
    assert (first, third) == (None, None)
    assert second.startswith(f"line 3: the column 'text' holds {holds}")


def test_a_changed_word_fails_only_its_own_group(on_gpt2):
    name = write_book(corpus=[["word", "item"], [True, 1], ["Owls", 2]])
    outcome = on_gpt2("surprisal", name, "--word-column", "word", "--group-by", "item", status=1)
    assert [error is None for error in outcome.column("error")] == [False, True]


def test_a_number_is_a_text_with_one_warning(words):
    outcome = words(write_book([("A4", "0.00")], a=[["text"], [1984], [0.1 + 0.2], [2.5]]))
    assert outcome.column("word") == ["1984", "0.3", "2.50"]
    assert outcome.err.count("may have changed what was typed") == 1


def test_a_formula_gives_its_saved_text_but_not_its_number(words):
    name = write_book(a=[["text", "note"], ['="Ow"&"ls"', '=""'], ["=1+1", "=2+2"]])
    saved = {"A2": ("str", "Owls"), "B2": ("str", ""), "A3": ("n", 2), "B3": ("n", 4)}
    for place, (kind, value) in saved.items():
        cell = rf'<c r="{place}" t="{kind}">\1<v>{value}</v></c>'
        edit_sheet(rf'<c r="{place}">(<f>.*?</f>).*?</c>', cell)
    outcome = words(name, status=1)
    assert (outcome.column("word"), outcome.column("note")) == (["Owls", None], ["", "4"])
    assert "holds a formula's result ('2')" in outcome.records[1]["error"]


def test_other_cells_pass_through_as_text(words):
    cells = [7, 2.5, False, date(2020, 3, 1), datetime(2020, 3, 1, 9, 30), "#N/A", "=A1"]
    outcome = words(write_book(a=[["note", "text"], *([cell, "a"] for cell in cells)]))
    expected = ["7", "2.5", "FALSE", "2020-03-01", "2020-03-01 09:30:00", "#N/A", "=A1"]
    assert outcome.column("note") == expected
    assert "line 8: a formula with no saved value" in outcome.err


def test_an_empty_context_may_be_a_merged_cell(words):
    name = write_book(a=[["lead", "good", "bad"], ["We", "ran", "runs"], [None, "sat", "sits"]])
    flags = ("--context-column", "lead", "--text-column", "good", "--text-column", "bad")
    outcome = words(name, *flags)
    assert outcome.column("word") == ["ran", "runs", "sat", "sits"]
    assert outcome.err.count("line 3: the column 'lead' is empty; of merged cells") == 1


def test_a_workbook_that_is_cut_short_stops_the_command(words):
    name = write_book(a=[["text"], *[["Owls hunt"]] * 3])
    edit_sheet("</sheetData>.*", "")
    assert "cannot be read as an Excel workbook" in words(name, status=1).err
    Path(name).write_bytes(Path(name).read_bytes()[:-50])
    assert "cannot be read as an Excel workbook" in words(name, status=1).err


@pytest.mark.parametrize(
    "rows", [[["owl"], [], ["mill"]], [["n", "Word"], [1, "owl"], [2, None], [3, "mill"]]]
)
def test_a_list_may_be_a_workbook(rows):
    assert read_list(write_book(a=rows), "word", 10, None) == ["owl", "mill"]


def test_a_list_of_several_unnamed_columns_is_refused():
    with pytest.raises(CommandError, match="a column named 'word'"):
        read_list(write_book(a=[["owl", "bird"], ["mill", "house"]]), "word", 10, None)


@pytest.mark.parametrize(
    ("text", "is_doubted"), [("tis true", True), ("'tis", False), ("007", False), ("true", False)]
)
def test_an_apostrophe_that_the_sheet_has_taken_gets_a_warning(words, text, is_doubted):
    book = openpyxl.load_workbook(name := write_book(a=[["text"], [text]]))
    book.active["A2"].quotePrefix = True
    book.save(name)
    assert ("line 2: in the column 'text', the spreadsheet" in words(name).err) == is_doubted
