import gzip
import io
import os
import random
import re
import zipfile
from pathlib import Path

import manual
import pytest
import sample_files as samples

import kvfork
from kvfork import FileText, InputError
from kvfork._files import reading
from kvfork._files.reading import is_plain_text, read_file, read_with_doubts

pytestmark = pytest.mark.filterwarnings("error")

MARKDOWN = "# Zoë’s café\n\n  <!-- kept -->\n\n\n* crêpes | €4  \n"


def workbook():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return data.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.md", "a.TXT", "a.csv", "README"])
def test_text_is_kept_as_written_but_for_its_line_ends(name, encoding):
    path = Path("folder", name)
    path.parent.mkdir()
    path.write_bytes(MARKDOWN.replace("\n", "\r\n").encode(encoding))
    expected = FileText(name, MARKDOWN)
    assert read_file(path) == read_file(str(path)) == expected
    assert read_file(path.read_bytes(), name=name) == expected


def test_a_guessed_encoding_is_a_warning_at_the_callers_line_or_is_given_back():
    data = MARKDOWN.encode("cp1252")
    with pytest.warns(UserWarning, match="a.md: .*Windows-1252.*encoding=") as said:
        file = read_file(data, name="a.md")
    assert (file.text, said[0].filename) == (MARKDOWN, __file__)
    assert read_with_doubts(data, name="a.md") == (file, [str(said[0].message)])


def test_another_encoding_must_be_named():
    data = "Title\nПривет, мир".encode("cp1251")
    with pytest.raises(InputError, match="a.txt, line 2: .*encoding="):
        read_file(data, name="a.txt")
    assert read_file(data, name="a.txt", encoding="cp1251").text == "Title\nПривет, мир"


def test_a_stray_nul_is_marked():
    words = "Owls hunt. " * 9
    assert read_file(f"{words}\0".encode(), name="a.txt").text == f"{words}\ufffd"


@pytest.mark.parametrize("name", ["acme", "acme.txt", "acme.html"])
def test_a_signature_counts_for_more_than_a_name(name):
    for path in (samples.write_pdf("a.pdf", ["Rent."]), samples.write_docx("a.docx", ["Rent."])):
        assert read_file(path.read_bytes(), name=name).text == "Rent."


def test_the_path_tells_the_format_when_the_name_is_another():
    Path("a.html").write_text("<p>Rent.</p>")
    assert read_file("a.html", name="acme") == FileText("acme", "Rent.")


def test_html_is_known_by_its_start_unless_it_is_named_as_text():
    page = "<!DOCTYPE html><p>Rent.</p>"
    assert read_file(page.encode(), name="export.doc").text == "Rent."
    assert read_file(page.encode(), name="page.txt").text == page


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.pdf", b"", "is empty"),
        ("a.txt", b" \r\n", "has no text"),
        ("a.html", b"<script>go()</script>", "has no text"),
        ("a.pdf", samples.pdf_bytes([""]), "has no text"),
        ("a.pdf", b"Not found", "is damaged, or is not a PDF"),
        ("a.pdf", b"%PDF-1.7\n", "is damaged, or is not a PDF"),
        ("a.docx", b"Not found", "is damaged, or is not a Word document"),
        ("a.docx", workbook(), "is damaged, or is not a Word document"),
        ("a.docx", b"\xd0\xcf\x11\xe0" + bytes(600), "has a password.*no password"),
        ("a.doc", b"\xd0\xcf\x11\xe0" + bytes(600), "old format.*docx"),
        ("a.xlsx", workbook(), "an Excel workbook.*save it as"),
        ("a.pdf", b"\xff\xd8\xff\xe0", "is an image.*OCR"),
        ("a.gz", gzip.compress(b"text"), "unpack"),
        ("a.xyz", random.Random(1).randbytes(2000), "is a binary file"),
        ("a.html", random.Random(1).randbytes(2000), "is a binary file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_as_it_was_given(name, data, message, capfd):
    Path("in").mkdir()
    Path("in", name).write_bytes(data)
    with pytest.raises(InputError, match=f"^in/{name} .*{message}|^in/{name} {message}"):
        read_file(f"in/{name}")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda name: None, "No such file"),
        (os.mkdir, "is a folder"),
        (os.mkfifo, "is a pipe or a device"),
        (lambda name: Path(name).symlink_to("/dev/zero"), "is a pipe or a device"),
        (lambda name: Path(name).symlink_to(name), "Too many levels"),
    ],
)
def test_what_is_not_a_file_is_refused_and_left_to_the_commands(make, message):
    make("a.pdf")
    with pytest.raises(InputError, match=f"^a.pdf:? {message}"):
        read_file("a.pdf")
    assert is_plain_text(Path("a.pdf"))


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        (b"Rent.", {}, "need its name"),
        (b"Rent.", {"name": ""}, "name is ''"),
        (b"Rent.", {"name": "a", "encoding": "klingon"}, "encoding is 'klingon'"),
        (b"Rent.", {"name": "a", "encoding": "hex"}, "encoding is 'hex'"),
        (7, {}, "file is 7"),
    ],
)
def test_wrong_arguments_are_refused(file, options, message):
    with pytest.raises(InputError, match=message):
        read_file(file, **options)


def test_a_file_past_the_limit_on_bytes_is_not_opened():
    with Path("a.pdf").open("wb") as file:
        file.truncate(500_000_001)
    with pytest.raises(InputError, match="a.pdf has 500,000,001 bytes, but may have 500,000,000"):
        read_file("a.pdf")


def test_a_text_past_the_limit_on_characters_is_not_cut(monkeypatch):
    monkeypatch.setattr(reading, "MAX_TEXT_CHARACTERS", 4)
    with pytest.raises(InputError, match="a.html has 5 characters, but may have 4"):
        read_file(b"<p>Rent.</p>", name="a.html")


def test_only_what_is_taken_as_written_is_plain_text():
    plain = {"a.md": b"# Rent", "a": b"Rent", "a.txt": b"<html>", "empty.txt": b""}
    others = {"a.HTM": b"Rent", "a.eml": b"To: a", "b.txt": b"%PDF-1.4", "b": workbook()}
    for name, data in (plain | others).items():
        Path(name).write_bytes(data)
    assert [name for name in plain | others if is_plain_text(Path(name))] == list(plain)


def test_the_manuals_example_prints_what_it_says(monkeypatch, capsys):
    monkeypatch.chdir(manual.ROOT)
    (example,) = manual.blocks("files.md", "python")
    exec(example, {"kvfork": kvfork})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print.*# (.*)", example)
