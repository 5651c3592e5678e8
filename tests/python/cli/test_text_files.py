import codecs
import gzip
import random
from pathlib import Path

import pytest

from kvfork.cli import text_files
from kvfork.cli.failures import CommandError
from kvfork.cli.text_files import read_text, read_text_or_saved

TEXT = "Zoë’s café\n\nsells crêpes at €4\n"


def saved(data, name="file.txt"):
    Path(name).write_bytes(data)
    return name


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
        (b"", "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (b"", "cp1252"),
    ],
)
def test_text_reads_the_same_however_it_was_saved(mark, encoding, line_end):
    assert read_text(saved(mark + TEXT.replace("\n", line_end).encode(encoding))) == TEXT


@pytest.mark.parametrize(("encoding", "damage"), [("utf-8-sig", b"\x92"), ("utf-16", b"\0\xd8")])
def test_damage_after_a_byte_order_mark_spoils_only_its_line(encoding, damage):
    with text_files.open_text(saved(TEXT.encode(encoding) + damage)) as file:
        *sound, last = file
    assert "".join(line.text for line in sound if not line.problem) == TEXT
    assert "--encoding" in last.problem


def test_windows_1252_is_noticed_however_late_it_shows(capsys):
    text = "plain\n" * 5000 + TEXT
    assert read_text(saved(text.encode("cp1252"))) == text
    assert capsys.readouterr().err.count("Windows-1252") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(
    "text", ["é", "été\n", "½\r", "€4 £5", "Hola¿qué?", "„groß“", "« thé\xa0»"]
)
def test_a_short_text_is_not_taken_for_another_encoding(text, encoding):
    assert read_text(saved(text.encode(encoding))) == text.replace("\r", "\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_a_character_or_a_line_end_may_lie_across_two_reads(encoding):
    for length in [*range(2040, 2050), *range(4088, 4098)]:
        text = "x" * length + "🦉\n渡し船" * 3
        assert read_text(saved(text.replace("\n", "\r\n").encode(encoding))) == text


@pytest.mark.parametrize("gap", [0, 5000])
@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_a_file_in_two_encodings_is_refused(encodings, gap):
    data = (b"plain\n" * gap).join(TEXT.encode(encoding) for encoding in encodings)
    with pytest.raises(CommandError, match=r"line \d+.*--encoding"):
        read_text(saved(data))


def test_accents_saved_as_separate_characters_are_kept_and_named_once(capsys):
    text = "Zoe\u0308\n" * 2
    assert read_text(saved(text.encode())) == text
    with text_files.open_text("file.txt") as file:
        assert "".join(file.sound_lines()) == text
    assert capsys.readouterr().err.count("separate characters") == 2


def test_another_code_page_is_not_guessed_at():
    name = saved("Title\nПривет, мир\n".encode("cp1251"))
    with pytest.raises(CommandError, match="line 2.*--encoding"):
        read_text(name)
    assert read_text(name, "cp1251") == "Title\nПривет, мир\n"


def test_damaged_utf8_is_not_taken_for_windows_1252():
    with pytest.raises(CommandError, match="line 1.*not valid"):
        read_text(saved("crème brûlée ".encode() + b"\xc3"))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("report.txt", b"%PDF-1.7\n%\xe2\xe3\n", "a PDF.*pdftotext"),
        ("report.docx", b"PK\x03\x04\x14\x00", "a Word document.*plain text"),
        ("rows.ods", b"PK\x03\x04\x14\x00", "an Excel workbook.*CSV"),
        ("rows.gz", gzip.compress(b"text"), "a compressed file.*unpack"),
        ("noise", random.Random(1).randbytes(2000), "a binary file"),
        ("zeros", bytes(2000), "a binary file"),
        ("blank.txt", b" \r\n", "no text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_text_is_named(name, data, message):
    with pytest.raises(CommandError, match=message):
        read_text_or_saved(saved(data, name))


@pytest.mark.parametrize("data", [b"x" * 101, b"x\n" * 51])
def test_the_size_limit_is_an_error_and_not_a_cut(data, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_CHARACTERS", 100)
    with pytest.raises(CommandError, match="100 characters"):
        read_text(saved(data))
