from pathlib import Path

import pytest
import sample_files as samples
from manual import ROOT
from sample_files import SCAN

from kvfork import InputError, read_file

pytestmark = pytest.mark.filterwarnings("error")

DATA = Path(__file__).parent / "data"


def read(*pages, **options):
    return read_file(samples.pdf_bytes(pages, **options), name="a.pdf")


def pages_of(file):
    ends = [*file.page_starts[1:], len(file.text)]
    return [file.text[start:end] for start, end in zip(file.page_starts, ends, strict=True)]


def test_each_page_starts_where_it_is_said_to():
    with pytest.warns(UserWarning, match="a.pdf: each of pages 1, 3, 5 is blank, or else damaged"):
        file = read("", "Zoë pays £9.", "", "The end.", "")
    assert pages_of(file) == ["", "Zoë pays £9.\n\n", "", "The end.", ""]


def test_the_example_has_its_paragraphs_and_pages():
    first, second, third = pages_of(read_file(ROOT / "examples" / "lease.pdf"))
    assert "\n\n2. The fee\n\nThe monthly fee is £1,450." in first
    assert "The Landlord pays for heating." in second
    assert "ends on 31 May 2028.\n\nThe lease does not renew" in third


@pytest.mark.parametrize("turn", [b"", b"0 1 -1 0 842 0 cm "], ids=["upright", "on its side"])
def test_a_gap_parts_paragraphs_and_a_line_end_does_not(turn):
    text = "Terms\n\nRent is due\nin May.\nIt is fixed.\n\nNo pets.\n\nNo smoking."
    page = b"/MediaBox [0 0 842 842] /Rotate %d" % (90 if turn else 0)
    assert read(turn + samples.page_content(text), page=page).text == text


def test_a_hyphen_at_a_line_end_goes_only_from_a_word_that_is_known_without_it():
    file = read("This agree-\nment runs for twenty-\nfive years.", "Agreement")
    assert pages_of(file) == ["This agreement runs for twenty-five years.\n\n", "Agreement"]


def test_what_was_typed_into_a_form_is_read():
    field = b"<< /Subtype /Widget /FT /Tx /T (fee) /V (950) /Rect [70 700 200 720] /F 4 "
    form = b"/AcroForm << /Fields [4 0 R] /NeedAppearances true /DR << /Font << /F 3 0 R >> >> >>"
    more = [field + b"/DA (/F 11 Tf 0 g) >>"]
    file = read("The fee is:", more=more, catalog=form, page=b"/Annots [4 0 R]")
    assert file.text.split() == ["The", "fee", "is:", "950"]


@pytest.mark.parametrize(
    "page",
    [
        SCAN,
        samples.scan_content() + samples.page_content("Scanned with an app"),
        samples.scan_content() + samples.page_content("Case 1:24-cv-01234 Filed 05/03/24\n" * 10),
        b"70 700 m 75 710 l 80 700 l f " * 50,
    ],
    ids=["plain", "stamped", "filed", "outlines"],
)
def test_a_scan_is_refused(page):
    with pytest.raises(InputError, match="a.pdf is a scan.*OCR"):
        read(page, "", page)


@pytest.mark.parametrize("lines", [1, 5, 20])
def test_a_scan_that_was_given_text_is_read(lines):
    text = "\n".join(["The tenant pays for the water."] * lines)
    assert read(samples.scan_content() + b"3 Tr " + samples.page_content(text)).text == text


@pytest.mark.parametrize(
    ("pages", "named"),
    [
        (["A.", SCAN, "B."], "page 2"),
        ([SCAN, "A.", SCAN, SCAN, SCAN, "B."], "each of pages 1, 3-5"),
    ],
)
def test_scanned_pages_among_others_are_named(pages, named):
    with pytest.warns(UserWarning, match=f"a.pdf: {named} is a scan.*not read.*OCR"):
        file = read(*pages)
    assert [text.strip() or SCAN for text in pages_of(file)] == pages


def test_a_page_that_is_lost_is_not_passed_over():
    data = samples.pdf_bytes(["A.", "B."]).replace(b"[4 0 R 6 0 R]", b"[4 0 R 9 0 R]")
    with pytest.raises(InputError, match="a.pdf is damaged"):
        read_file(data, name="a.pdf")


def test_only_a_password_to_open_it_stops_a_pdf():
    """These are `qpdf --encrypt USER owner 256 --extract=n` of one page, with and without USER."""
    assert read_file(DATA / "owner-password.pdf").text == "Rent is due."
    with pytest.raises(InputError, match="user-password.pdf is locked.*save a copy without"):
        read_file(DATA / "user-password.pdf")


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"(Fee 900) Tj /F 7 Tf 5 Ts (1) Tj /F 12 Tf 0 Ts ( net) Tj", "Fee 900¹ net"),
        (b"(1,900) Tj ET BT /F 7 Tf 102.2 705 Td (12) Tj", "1,900¹²"),
        (b"(900) Tj 4 Ts (1) Tj", "900¹"),
        (b"(10) Tj /F 7 Tf -2 Ts (2) Tj", "102"),
        (b"(90) Tj /F 10 Tf (0) Tj", "900"),
    ],
)
def test_a_raised_digit_does_not_join_the_number_before_it(content, text):
    assert read(b"BT /F 12 Tf 72 700 Td %s ET" % content).text == text


def test_a_pdf_is_known_after_a_blank_line():
    assert read_file(b"\r\n" + samples.pdf_bytes(["Rent."]), name="download").text == "Rent."
